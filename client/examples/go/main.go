// Tokens feeds or reads a named batchwire session, with generated stubs only.
//
//	tokens produce SESSION   sends each line of standard input, such as "5 6 7", as a sample
//	tokens consume SESSION   prints each padded batch as a line of JSON
//
// BATCHWIRE_ADDRESS names the server. A protected one also needs BATCHWIRE_TLS_CA and
// BATCHWIRE_TOKEN_FILE.
package main

//go:generate buf generate

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	pb "tokens/gen/batchwire/v1"
)

var spec = &pb.Spec{
	Strategy:  &pb.Strategy{Kind: &pb.Strategy_Pad{Pad: &pb.Pad{Lengths: "lengths"}}},
	BatchSize: 4,
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 || (os.Args[1] != "produce" && os.Args[1] != "consume") {
		log.Fatal("usage: tokens produce|consume SESSION")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(role, name string) (err error) {
	ctx, transport := context.Background(), insecure.NewCredentials()
	caFile, tokenFile := os.Getenv("BATCHWIRE_TLS_CA"), os.Getenv("BATCHWIRE_TOKEN_FILE")
	if caFile != "" {
		if transport, err = credentials.NewClientTLSFromFile(caFile, ""); err != nil {
			return err
		}
	}
	if tokenFile != "" {
		if caFile == "" {
			return errors.New("a token needs TLS; set BATCHWIRE_TLS_CA")
		}
		token, err := readToken(tokenFile)
		if err != nil {
			return err
		}
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	address := cmp.Or(os.Getenv("BATCHWIRE_ADDRESS"), "127.0.0.1:50051")
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport))
	if err != nil {
		return err
	}
	defer connection.Close()

	// Whoever comes first creates the session. With the same spec, the other joins it.
	client := pb.NewBatchServiceClient(connection)
	created, err := client.CreateSession(ctx, &pb.CreateSessionRequest{Name: name, Spec: spec})
	if err != nil {
		return err
	}
	join := &pb.Join{Session: created.Session.Id}
	if role == "produce" {
		return produce(ctx, client, join)
	}
	return consume(ctx, client, join)
}

// readToken returns the last token of a file whose lines are TOKEN, NAME TOKEN or a comment.
func readToken(path string) (token string, err error) {
	text, err := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 0 && words[0][0] != '#' {
			token = words[len(words)-1]
		}
	}
	return token, err
}

// produce half-closes only after the last sample. Any other end fails the session, so that no
// consumer takes a part of the input for all of it.
func produce(ctx context.Context, client pb.BatchServiceClient, join *pb.Join) error {
	call, err := client.Produce(ctx)
	if err != nil {
		return err
	}
	// Send says only that the call has ended. Recv says why.
	call.Send(&pb.ProduceRequest{Kind: &pb.ProduceRequest_Join{Join: join}})
	if _, err := call.Recv(); err != nil { // The welcome.
		return err
	}
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, math.MaxInt)
	for lines.Scan() {
		sample, err := encode(strings.Fields(lines.Text()))
		if err != nil {
			return err
		}
		if call.Send(sample) != nil {
			break
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	call.CloseSend()
	for err == nil {
		_, err = call.Recv()
	}
	if err == io.EOF { // The server has every sample.
		return nil
	}
	return err
}

// encode makes the sample {"tokens": int32[len(words)]}.
func encode(words []string) (*pb.ProduceRequest, error) {
	var data []byte
	for _, word := range words {
		token, err := strconv.ParseInt(word, 10, 32)
		if err != nil {
			return nil, err
		}
		data = binary.LittleEndian.AppendUint32(data, uint32(token))
	}
	field := &pb.Field{
		Path:  []*pb.PathSegment{{Kind: &pb.PathSegment_Name{Name: "tokens"}}},
		Dtype: pb.Dtype_DTYPE_INT32,
		Shape: []int64{int64(len(words))},
	}
	return &pb.ProduceRequest{
		Kind:    &pb.ProduceRequest_Chunk{Chunk: &pb.Chunk{Fields: []*pb.Field{field}}},
		Buffers: [][]byte{data},
	}, nil
}

func consume(ctx context.Context, client pb.BatchServiceClient, join *pb.Join) error {
	call, err := client.Consume(ctx)
	if err != nil {
		return err
	}
	call.Send(&pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Join{Join: join}})
	for {
		response, err := receive(call)
		if err == io.EOF { // Only the status tells a session's end from its failure.
			return nil
		}
		if err == nil && response.GetBatch() != nil {
			err = printBatch(response)
		}
		if err != nil {
			return err
		}
	}
}

// receive returns the next response, joined if it comes in fragments.
func receive(call pb.BatchService_ConsumeClient) (*pb.ConsumeResponse, error) {
	response, err := call.Recv()
	if err != nil || response.GetFragments() == nil {
		return response, err
	}
	var parts [][]byte
	var pending []byte
	for _, size := range response.GetFragments().Sizes {
		for uint64(len(pending)) < size {
			piece, err := call.Recv()
			if err != nil {
				return nil, err
			}
			for _, buffer := range piece.Buffers {
				pending = append(pending, buffer...)
			}
		}
		parts, pending = append(parts, pending[:size]), pending[size:]
	}
	err = proto.Unmarshal(parts[0], response)
	response.Buffers = parts[1:]
	return response, err
}

// decode returns the elements of the batch's tensor of that name, in row-major order.
func decode[T any](response *pb.ConsumeResponse, name string, dtype pb.Dtype) ([]T, error) {
	for _, output := range response.GetBatch().Outputs {
		field := output.Field
		if len(field.Path) != 1 || field.Path[0].GetName() != name || field.Dtype != dtype {
			continue
		}
		count := int64(1)
		for _, extent := range field.Shape {
			count *= extent
		}
		elements := make([]T, count)
		if count == 0 { // It may have no buffer.
			return elements, nil
		}
		_, err := binary.Decode(response.Buffers[field.Buffer], binary.LittleEndian, elements)
		return elements, err
	}
	return nil, fmt.Errorf("the batch has no %q of %v", name, dtype)
}

// printBatch stands where a training step would.
func printBatch(response *pb.ConsumeResponse) error {
	tokens, tokensErr := decode[int32](response, "tokens", pb.Dtype_DTYPE_INT32)
	lengths, lengthsErr := decode[int64](response, "lengths", pb.Dtype_DTYPE_INT64)
	if err := cmp.Or(tokensErr, lengthsErr); err != nil {
		return err
	}
	rows, width := make([][]int32, len(lengths)), len(tokens)/len(lengths)
	for i := range rows {
		rows[i] = tokens[i*width:][:width]
	}
	batch := response.GetBatch()
	return json.NewEncoder(os.Stdout).Encode(map[string]any{
		"epoch": batch.Epoch, "step": batch.Step, "tokens": rows, "lengths": lengths,
	})
}
