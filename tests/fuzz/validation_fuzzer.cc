// What a server makes of a spec or a chunk, and a client of a batch. An input is a byte that says
// which, and then a request or a response.
#include "absl/strings/match.h"
#include "core/collate/collator.h"
#include "core/undo/undo.h"
#include "core/wire/data_codec.h"
#include "core/wire/recipes.h"
#include "core/wire/spec_codec.h"
#include "tests/fuzz/cases.h"
#include "tests/fuzz/mutator.h"

namespace batchwire::fuzz {
namespace {

using Buffers = google::protobuf::RepeatedPtrField<std::string>;

// Bits of the first byte.
constexpr char kIsResponse = 1;
constexpr char kFitsBuffers = 2;

// Samples, or places in one. Undoing a valid batch takes time and memory for each.
constexpr int64_t kMostUndone = 256;

void CheckSpec(const v1::Spec& message) {
  const absl::StatusOr<Strategy> strategy = DecodeStrategy(message.strategy());
  const absl::Status usable =
      strategy.ok() ? Collator::Create(*strategy).status() : strategy.status();
  const absl::StatusOr<Spec> spec = DecodeSpec(message);
  for (const absl::Status& status : {usable, spec.status()}) {
    Require(status.ok() || absl::IsInvalidArgument(status) || absl::IsUnimplemented(status),
            "a bad spec is invalid or unimplemented");
  }
  if (!spec.ok()) return;
  RequireOk(usable, "a valid spec has a valid strategy");
  RequireOk(Validate(*spec), "a decoded spec is valid");
  Require(ValidateRoundTrip(*spec).ok() == (!message.elastic() && message.producers() <= 1 &&
                                            message.world_size() <= 1 && message.replicas() <= 1),
          "a round trip has one member on each side");
  Require(TailWarning(*spec).empty() || spec->tail == Tail::kKeep, "only kept tails fail");
  const v1::Spec encoded = EncodeSpec(*spec);
  Require(Canonical(EncodeSpec(RequireOk(DecodeSpec(encoded), "an encoded spec decodes"))) ==
              Canonical(encoded),
          "a spec is the same after encoding and decoding");
}

// One value of a field, as data.proto describes it.
struct Described {
  int dtype = 0;
  std::vector<int64_t> shape;
  // A double can't overflow.
  double bytes = 0;
};

// The first values of `field`, as far as it describes them.
std::vector<Described> Describe(const v1::Field& field, size_t num_rows) {
  constexpr std::array kSizes = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 1, 1, 1, 1, 1};
  std::vector<Described> values;
  int first = 0;
  for (int row = 0; std::cmp_less(row, std::min<size_t>(num_rows, kMostUndone)); ++row) {
    const bool varies = row < field.ranks_size();
    const int64_t rank = varies ? int64_t{field.ranks(row)} : field.shape_size();
    if (rank > field.shape_size() - first) break;
    Described& value = values.emplace_back();
    value.dtype = row < field.dtypes_size() ? field.dtypes(row) : field.dtype();
    value.shape.assign(field.shape().begin() + first, field.shape().begin() + first + rank);
    value.bytes = static_cast<size_t>(value.dtype) < kSizes.size() ? kSizes[value.dtype] : 0;
    for (const int64_t extent : value.shape) value.bytes *= static_cast<double>(extent);
    if (varies) first += static_cast<int>(rank);
  }
  return values;
}

// Gives the field's buffer the size that it needs, which a mutation seldom would.
void FitBuffer(const v1::Field& field, size_t num_rows, Buffers& buffers) {
  double bytes = 0;
  for (const Described& value : Describe(field, num_rows)) bytes += value.bytes;
  if (bytes >= 0 && bytes <= 4 * kKiB && std::cmp_less(field.buffer(), buffers.size()))
    buffers[static_cast<int>(field.buffer())].resize(static_cast<size_t>(bytes));
}

void CheckColumn(const Column& column, const v1::Field& field, size_t num_rows,
                 const Buffers& buffers) {
  Require(column.num_rows() == num_rows, "a column has all its rows");
  Require(std::cmp_equal(column.path.size(), field.path_size()), "a column has its field's path");
  absl::string_view rest;
  if (column.size_bytes() > 0) {
    Require(std::cmp_less(field.buffer(), buffers.size()), "values have a buffer");
    rest = buffers[static_cast<int>(field.buffer())];
  }
  Require(column.size_bytes() == rest.size(), "values fill their buffer");
  for (size_t row = 0; const Described& expected : Describe(field, num_rows)) {
    const TensorView value = column[row++];
    const auto bytes = static_cast<size_t>(expected.bytes);
    Require(static_cast<int>(value.dtype) == expected.dtype && value.shape == expected.shape &&
                value.bytes() == rest.substr(0, bytes),
            "a value is as it was described");
    rest.remove_prefix(bytes);
  }
}

// Returns the chunk as a client would send it, or nothing if it is refused.
std::optional<v1::CollateRequest> CheckChunk(const v1::CollateRequest& request) {
  const v1::Chunk& header = request.chunk();
  absl::StatusOr<Chunk> chunk = DecodeChunk(header, FrameOf(request.SerializeAsString()), 7);
  if (!chunk.ok()) {
    Require(absl::IsInvalidArgument(chunk.status()) &&
                absl::StartsWith(chunk.status().message(), "sample "),
            "a bad chunk's error names a sample");
    return std::nullopt;
  }
  Require(chunk->ids.size() == NumSamples(header), "each sample has an id");
  Require(std::cmp_equal(chunk->columns.size(), header.fields_size()), "each field has a column");
  size_t bytes = 0;
  for (int i = 0; i < header.fields_size(); ++i) {
    CheckColumn(chunk->columns[i], header.fields(i), NumSamples(header), request.buffers());
    bytes += chunk->columns[i].size_bytes();
  }
  for (const std::string& buffer : request.buffers()) bytes -= buffer.size();
  Require(bytes == 0, "no bytes are lost or shared");
  v1::CollateRequest again;
  Require(again.ParseFromString(MessageOf(EncodeChunk(*std::move(chunk)))), "a chunk parses");
  return again;
}

void CheckRequest(v1::CollateRequest request, bool fits_buffers) {
  if (request.has_spec()) return CheckSpec(request.spec());
  if (!request.has_chunk()) return;
  for (const v1::Field& field : request.chunk().fields()) {
    if (fits_buffers) FitBuffer(field, NumSamples(request.chunk()), *request.mutable_buffers());
  }
  const std::optional<v1::CollateRequest> encoded = CheckChunk(request);
  if (!encoded) return;
  const std::optional<v1::CollateRequest> again = CheckChunk(*encoded);
  Require(again && Canonical(*again) == Canonical(*encoded),
          "a chunk is the same after encoding and decoding");
}

// Reads every value, for AddressSanitizer to see.
void CheckReadable(const Column& column, size_t num_rows) {
  Require(column.num_rows() == num_rows, "an undone column has all its rows");
  RequireOk(CopyColumn(column).status(), "an undone column can be copied");
}

void CheckUndoing(const Batch& batch) {
  if (batch.num_samples > kMostUndone) return;
  for (const Output& output : batch.outputs) {
    for (const int64_t extent : output.placement.extents) {
      if (extent > kMostUndone && extent <= (int64_t{1} << 38)) return;
    }
  }
  if (const absl::StatusOr<Chunk> samples = Unbatch(batch); samples.ok()) {
    for (const Column& column : samples->columns) CheckReadable(column, batch.num_samples);
  }
  const Pack short_rows{.length = 4, .overflow = Pack::Overflow::kTruncate};
  const absl::StatusOr<std::vector<Batch>> parts = Split(batch, {short_rows}, 2, /*even=*/false);
  if (!parts.ok()) return;
  for (const Batch& part : *parts) {
    for (const Output& output : part.outputs)
      CheckReadable(output.values, output.kind == Output::Kind::kList ? part.num_samples : 1);
  }
}

void CheckRecipes(const v1::CollateResponse& response) {
  const Recipes& recipes = response.recipes();
  if (recipes.empty() || std::ranges::max(recipes, {}, &v1::Recipe::size).size() > kMiB) return;
  Frame frame = FrameOf(response.SerializeAsString());
  const absl::Status status = FollowRecipes(recipes, frame);
  if (!status.ok()) return Require(absl::IsDataLoss(status), "a bad recipe is lost data");
  const v1::Recipe& last = *recipes.rbegin();
  Require(RopeSize(frame.buffers[last.buffer()]) == last.size(), "a recipe gives its size");
}

void CheckResponse(v1::CollateResponse response, bool fits_buffers) {
  if (!response.has_batch()) return;
  const v1::Batch& header = response.batch();
  const auto rows_of = [&](const v1::Batch::Output& output) {
    return output.kind() == v1::Batch::Output::KIND_LIST ? header.num_samples() : 1;
  };
  for (const v1::Batch::Output& output : header.outputs()) {
    if (fits_buffers) FitBuffer(output.field(), rows_of(output), *response.mutable_buffers());
  }
  CheckRecipes(response);
  const absl::StatusOr<Batch> batch = DecodeBatch(header, FrameOf(response.SerializeAsString()));
  if (!batch.ok()) return Require(absl::IsDataLoss(batch.status()), "a bad batch is lost data");
  Require(batch->sample_ids.size() == header.num_samples(), "each sample has an id");
  Require(std::cmp_equal(batch->outputs.size(), header.outputs_size()), "no output is lost");
  for (size_t i = 0; const v1::Batch::Output& output : header.outputs())
    CheckColumn(batch->outputs[i++].values, output.field(), rows_of(output), response.buffers());
  CheckUndoing(*batch);
}

}  // namespace

void TestInput(absl::string_view input) {
  if (input.empty()) return;
  const std::string message(input.substr(1));
  const bool fits_buffers = (input[0] & kFitsBuffers) != 0;
  const auto parse = [&](auto& parsed) {
    if (!parsed.ParseFromString(message)) return false;
    parsed.GetReflection()->MutableUnknownFields(&parsed)->Clear();
    Explain([&] { return parsed.ShortDebugString(); });
    return true;
  };
  if ((input[0] & kIsResponse) != 0) {
    if (v1::CollateResponse response; parse(response))
      CheckResponse(std::move(response), fits_buffers);
  } else if (v1::CollateRequest request; parse(request)) {
    CheckRequest(std::move(request), fits_buffers);
  }
}

std::vector<std::string> Seeds() {
  constexpr size_t kLargestSeed = kKiB;
  std::vector<std::string> seeds;
  for (const std::string& input : RandomInputs(1500, 160)) {
    Case given = ChooseCase(input);
    const absl::StatusOr<Collator> collator = Collator::Create(given.strategy);
    if (!collator.ok()) continue;
    absl::StatusOr<Plan> plan = collator->MakePlan(given.samples, given.options);
    if (!plan.ok() || plan->size_bytes() > kLargestSeed) continue;
    v1::CollateRequest request;
    *request.mutable_spec() = EncodeSpec({.strategy = given.strategy, .batch_size = 4});
    seeds.push_back('\0' + Canonical(request));
    seeds.push_back(static_cast<char>(kIsResponse | kFitsBuffers) +
                    MessageOf(EncodeBatch(RunPlan(*plan, given.samples))));
    seeds.push_back(kFitsBuffers + MessageOf(EncodeChunk(std::move(given.samples))));
  }
  std::erase_if(seeds, [](const std::string& seed) { return seed.size() > kLargestSeed; });
  return seeds;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  if (size > 0 && random() % 4 != 0) {
    const size_t mutated = (data[0] & kIsResponse) != 0
                               ? MutateAs<v1::CollateResponse>(data, size, max_size, random)
                               : MutateAs<v1::CollateRequest>(data, size, max_size, random);
    if (mutated > 0) return mutated;
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

}  // namespace batchwire::fuzz
