// Searches a Mirach node or router whose index has the attributes "country" and "age".
//
//	go generate && go run . -target 127.0.0.1:7400
//
// Generating needs protoc on PATH.
package main

//go:generate go build -o bin/ google.golang.org/protobuf/cmd/protoc-gen-go google.golang.org/grpc/cmd/protoc-gen-go-grpc
//go:generate protoc -I ../../protocol/mirach_protocol/wire --plugin=bin/protoc-gen-go --plugin=bin/protoc-gen-go-grpc --go_out=module=mirach.dev:. --go-grpc_out=module=mirach.dev:. mirach/v1/retrieval.proto

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"mirach.dev/api/mirachv1"
)

func main() {
	target := flag.String("target", "127.0.0.1:7400", "a node or router")
	dim := flag.Int("dim", 4, "the index's dim")
	flag.Parse()

	connection, err := grpc.NewClient(*target, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	defer connection.Close()
	client := mirachv1.NewRetrievalClient(connection)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()

	user := make([]float32, *dim)
	for at := range user {
		user[at] = rand.Float32()
	}
	attributes, err := structpb.NewStruct(map[string]any{"country": "US", "age": 31})
	check(err)
	request := &mirachv1.SearchRequest{
		K:          10,
		Experts:    &mirachv1.Experts{Count: 1, FlatValues: user},
		Attributes: attributes,
		Exclude:    &mirachv1.Exclusions{Ads: []int64{1}},
	}

	reply, err := client.Search(ctx, request)
	check(err)
	fmt.Printf("%d of %d eligible\n", len(reply.Ids), reply.Eligible)
	for rank, id := range reply.Ids {
		fmt.Printf("%3d  ad %d  eCPM %.4g\n", rank+1, id, reply.Scores[rank])
	}

	explanation, err := client.Explain(ctx, &mirachv1.ExplainRequest{AdId: proto.Int64(1), Request: request})
	check(err)
	fmt.Printf("ad 1 is %s: %s\n", explanation.Reason, explanation.Message)

	// A busy caller keeps a few streams open, and saves the cost of starting a call for each search.
	stream, err := client.SearchStream(ctx)
	check(err)
	check(stream.Send(&mirachv1.SearchBatch{Requests: []*mirachv1.SearchRequest{request, {K: 10}}, TimeoutS: 0.05}))
	batch, err := stream.Recv()
	check(err)
	for at, result := range batch.Results {
		if refusal := result.GetError(); refusal != nil {
			fmt.Printf("streamed request %d: %s\n", at, refusal.Message)
		} else {
			fmt.Printf("streamed request %d: %v\n", at, result.GetReply().Ids)
		}
	}
	check(stream.CloseSend())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
