"""Message classes for retrieval.proto, built from its compiled descriptor, which any protobuf can load.

After editing the .proto, run this in the folder of this file:

    python -m grpc_tools.protoc -I. --descriptor_set_out=retrieval.binpb mirach/v1/retrieval.proto

`public` has the classes that protoc would generate. `raw` reads and writes the same bytes, with three
differences: an array of fixed-width numbers is a list of byte strings, which NumPy takes whole; a map is a
list of entries, which keeps their order; and a nested request or reply stays unparsed.
"""

from importlib.resources import files
from types import SimpleNamespace

from google.protobuf import descriptor_pool, message_factory, struct_pb2, timestamp_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from mirach_protocol.limits import MAX_K, MAX_PATHS

SERVICE = "mirach.v1.Retrieval"
LIVENESS = "liveness"  # a name for the health service; "" and SERVICE mean readiness
MAX_MESSAGE_BYTES = 16 << 20
MAX_ITEM_BYTES = MAX_MESSAGE_BYTES - 4096  # a request or record, which leaves room for its envelope
MAX_BATCH_REQUESTS = 32
MAX_BATCH_RESULTS = MAX_PATHS * MAX_K  # the sum of k: what the largest single request asks for
MAX_LOCATED_ADS = 100_000

_FIXED_WIDTH = (Field.TYPE_FLOAT, Field.TYPE_DOUBLE, Field.TYPE_SFIXED64)
_UNPARSED = (".mirach.v1.SearchRequest", ".mirach.v1.SearchReply")


def _file() -> FileDescriptorProto:
    return FileDescriptorSet.FromString(files(__package__).joinpath("retrieval.binpb").read_bytes()).file[0]


def _raw_file() -> FileDescriptorProto:
    file = _file()
    for message in file.message_type:
        for entry in message.nested_type:
            entry.ClearField("options")
        for field in message.field:
            is_array = field.label == Field.LABEL_REPEATED and field.type in _FIXED_WIDTH
            if is_array or field.type_name in _UNPARSED:
                field.type = Field.TYPE_BYTES
                field.ClearField("type_name")
    return file


def _classes(file: FileDescriptorProto) -> SimpleNamespace:
    """In a pool of their own, so that a program may also hold its own generated code."""
    pool = descriptor_pool.DescriptorPool()
    for known in (struct_pb2, timestamp_pb2):
        pool.AddSerializedFile(known.DESCRIPTOR.serialized_pb)
    messages = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return SimpleNamespace(
        pool=pool, **{name: message_factory.GetMessageClass(each) for name, each in messages.items()}
    )


public, raw = _classes(_file()), _classes(_raw_file())
