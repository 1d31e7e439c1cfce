// Feeds or reads a named batchwire session, with generated stubs only.
//
//   tokens.jar produce SESSION   sends each line of standard input, such as "5 6 7", as a sample
//   tokens.jar consume SESSION   makes each padded batch an NDList, and prints it as a line of JSON
//
// BATCHWIRE_ADDRESS names the server. A protected one also needs BATCHWIRE_TLS_CA and
// BATCHWIRE_TOKEN_FILE.

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import batchwire.v1.BatchServiceGrpc;
import batchwire.v1.BatchServiceGrpc.BatchServiceBlockingV2Stub;
import batchwire.v1.Data.Batch;
import batchwire.v1.Data.Chunk;
import batchwire.v1.Data.Dtype;
import batchwire.v1.Data.Field;
import batchwire.v1.Data.PathSegment;
import batchwire.v1.Session.ConsumeRequest;
import batchwire.v1.Session.ConsumeResponse;
import batchwire.v1.Session.CreateSessionRequest;
import batchwire.v1.Session.Join;
import batchwire.v1.Session.ProduceRequest;
import batchwire.v1.SpecOuterClass.Pad;
import batchwire.v1.SpecOuterClass.Spec;
import batchwire.v1.SpecOuterClass.Strategy;
import com.google.protobuf.ByteString;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.BlockingClientCall;
import io.grpc.stub.MetadataUtils;

final Spec spec =
    Spec.newBuilder()
        .setStrategy(Strategy.newBuilder().setPad(Pad.newBuilder().setLengths("lengths")))
        .setBatchSize(4)
        .build();

void main(String[] args) {
  // Otherwise DJL may download libraries, and reports its use when it runs on EC2.
  System.setProperty("ai.djl.offline", "true");
  try {
    if (args.length != 2 || !Set.of("produce", "consume").contains(args[0])) {
      throw new IllegalArgumentException("usage: java -jar tokens.jar produce|consume SESSION");
    }
    run(args[0], args[1]);
  } catch (Exception error) {
    Stream.<Throwable>iterate(error, Objects::nonNull, Throwable::getCause)
        .forEach(System.err::println);
    System.exit(1);
  }
}

void run(String role, String name) throws Exception {
  var channel = connect();
  try {
    // Whoever comes first creates the session. With the same spec, the other joins it.
    var stub = BatchServiceGrpc.newBlockingV2Stub(channel);
    var request = CreateSessionRequest.newBuilder().setName(name).setSpec(spec).build();
    var join = Join.newBuilder().setSession(stub.createSession(request).getSession().getId());
    if (role.equals("produce")) {
      produce(stub, join.build());
    } else {
      consume(stub, join.build());
    }
  } finally {
    channel.shutdownNow();
  }
}

Optional<String> setting(String name) {
  return Optional.ofNullable(System.getenv(name)).filter(value -> !value.isEmpty());
}

ManagedChannel connect() throws IOException {
  var caFile = setting("BATCHWIRE_TLS_CA").map(File::new);
  var tokenFile = setting("BATCHWIRE_TOKEN_FILE").map(Path::of);
  var headers = new Metadata();
  if (tokenFile.isPresent()) {
    if (caFile.isEmpty()) {
      throw new IllegalArgumentException("a token needs TLS; set BATCHWIRE_TLS_CA");
    }
    var key = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
    headers.put(key, "Bearer " + readToken(tokenFile.get()));
  }
  var credentials =
      caFile.isPresent()
          ? TlsChannelCredentials.newBuilder().trustManager(caFile.get()).build()
          : InsecureChannelCredentials.create();
  return Grpc.newChannelBuilder(setting("BATCHWIRE_ADDRESS").orElse("127.0.0.1:50051"), credentials)
      .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
      .build();
}

/// Returns the last token of a file whose lines are TOKEN, NAME TOKEN or a comment.
String readToken(Path file) throws IOException {
  var entries = Files.readString(file).replaceAll("(?m)^\\s*#.*", "");
  return List.of(entries.strip().split("\\s+")).getLast();
}

/// Half-closes only after the last sample. Any other end fails the session, so that no consumer
/// takes a part of the input for all of it.
void produce(BatchServiceBlockingV2Stub stub, Join join) throws Exception {
  var call = stub.produce();
  call.write(ProduceRequest.newBuilder().setJoin(join).build());
  call.read(); // The welcome.
  for (String line; (line = IO.readln()) != null; ) {
    call.write(encode(line.isBlank() ? new String[0] : line.strip().split("\\s+")));
  }
  call.halfClose();
  while (call.read() != null) {} // It throws unless the server has every sample.
}

/// Makes the sample `{"tokens": int32[words.length]}`.
ProduceRequest encode(String[] words) {
  var data = ByteBuffer.allocate(Integer.BYTES * words.length).order(ByteOrder.LITTLE_ENDIAN);
  for (var word : words) {
    data.putInt(Integer.parseInt(word));
  }
  var field =
      Field.newBuilder()
          .addPath(PathSegment.newBuilder().setName("tokens"))
          .setDtype(Dtype.DTYPE_INT32)
          .addShape(words.length);
  return ProduceRequest.newBuilder()
      .setChunk(Chunk.newBuilder().addFields(field))
      .addBuffers(ByteString.copyFrom(data.flip()))
      .build();
}

void consume(BatchServiceBlockingV2Stub stub, Join join) throws Exception {
  try (var root = NDManager.newBaseManager()) {
    var call = stub.consume();
    call.write(ConsumeRequest.newBuilder().setJoin(join).build());
    // Only the status tells a session's end from its failure, so this reads past the summary.
    for (ConsumeResponse response; (response = receive(call)) != null; ) {
      if (response.hasBatch()) {
        try (var manager = root.newSubManager()) { // Frees the batch's native memory.
          var tokens = decode(manager, response, "tokens", DataType.INT32);
          var lengths = decode(manager, response, "lengths", DataType.INT64);
          printBatch(response.getBatch(), new NDList(tokens, lengths));
        }
      }
    }
  }
}

/// Returns the next response, joined if it comes in fragments, or null after the last.
ConsumeResponse receive(BlockingClientCall<ConsumeRequest, ConsumeResponse> call) throws Exception {
  var response = call.read();
  if (response == null || !response.hasFragments()) {
    return response;
  }
  var parts = new ArrayList<ByteString>();
  var pending = ByteString.EMPTY;
  for (long size : response.getFragments().getSizesList()) {
    while (pending.size() < size) {
      pending = pending.concat(ByteString.copyFrom(call.read().getBuffersList()));
    }
    parts.add(pending.substring(0, (int) size));
    pending = pending.substring((int) size);
  }
  return ConsumeResponse.newBuilder().mergeFrom(parts.removeFirst()).addAllBuffers(parts).build();
}

/// Returns the batch's tensor of that name. DJL assumes a little-endian machine.
NDArray decode(NDManager manager, ConsumeResponse response, String name, DataType type) {
  var path = List.of(PathSegment.newBuilder().setName(name).build());
  var dtype = Dtype.valueOf("DTYPE_" + type.name());
  var field =
      response.getBatch().getOutputsList().stream()
          .map(Batch.Output::getField)
          .filter(found -> found.getPathList().equals(path) && found.getDtype() == dtype)
          .findAny()
          .orElseThrow(() ->
              new IllegalStateException("the batch has no \"%s\" of %s".formatted(name, dtype)));
  var shape = new Shape(field.getShapeList());
  var array =
      shape.size() == 0 // It may have no buffer.
          ? manager.create(shape, type)
          : manager.create(
              response.getBuffers(field.getBuffer()).asReadOnlyByteBuffer(), shape, type);
  array.setName(name);
  return array;
}

/// Stands where a training step would.
void printBatch(Batch batch, NDList arrays) {
  var tokens = arrays.get("tokens");
  var rows = LongStream.range(0, tokens.size(0)).mapToObj(i -> tokens.get(i).toIntArray());
  IO.println(
      "{\"epoch\": %s, \"step\": %s, \"tokens\": %s, \"lengths\": %s}"
          .formatted(
              batch.getEpoch(),
              batch.getStep(),
              Arrays.deepToString(rows.toArray()),
              Arrays.toString(arrays.get("lengths").toLongArray())));
}
