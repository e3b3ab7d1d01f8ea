from oplab.formats import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Golden(_message.Message):
    __slots__ = ("calls",)
    class Named(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: _tensor_pb2.Attribute
        def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Attribute, _Mapping]] = ...) -> None: ...
    class Call(_message.Message):
        __slots__ = ("inputs", "attrs", "outputs", "upstream", "gradients")
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        ATTRS_FIELD_NUMBER: _ClassVar[int]
        OUTPUTS_FIELD_NUMBER: _ClassVar[int]
        UPSTREAM_FIELD_NUMBER: _ClassVar[int]
        GRADIENTS_FIELD_NUMBER: _ClassVar[int]
        inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Attribute]
        attrs: _containers.RepeatedCompositeFieldContainer[Golden.Named]
        outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Attribute]
        upstream: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Attribute]
        gradients: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Attribute]
        def __init__(self, inputs: _Optional[_Iterable[_Union[_tensor_pb2.Attribute, _Mapping]]] = ..., attrs: _Optional[_Iterable[_Union[Golden.Named, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[_tensor_pb2.Attribute, _Mapping]]] = ..., upstream: _Optional[_Iterable[_Union[_tensor_pb2.Attribute, _Mapping]]] = ..., gradients: _Optional[_Iterable[_Union[_tensor_pb2.Attribute, _Mapping]]] = ...) -> None: ...
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[Golden.Call]
    def __init__(self, calls: _Optional[_Iterable[_Union[Golden.Call, _Mapping]]] = ...) -> None: ...
