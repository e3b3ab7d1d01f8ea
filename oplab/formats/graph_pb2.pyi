from oplab.formats import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Graph(_message.Message):
    __slots__ = ("version", "name", "inputs", "values", "nodes", "annotations", "output_names", "outputs")
    class Type(_message.Message):
        __slots__ = ("dtype", "shape")
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        dtype: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
    class Value(_message.Message):
        __slots__ = ("name", "type", "constant", "annotations")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        CONSTANT_FIELD_NUMBER: _ClassVar[int]
        ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
        name: str
        type: Graph.Type
        constant: _tensor_pb2.Tensor
        annotations: _containers.RepeatedCompositeFieldContainer[Graph.Named]
        def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[Graph.Type, _Mapping]] = ..., constant: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., annotations: _Optional[_Iterable[_Union[Graph.Named, _Mapping]]] = ...) -> None: ...
    class Reference(_message.Message):
        __slots__ = ("value", "tuple", "list")
        class Items(_message.Message):
            __slots__ = ("items",)
            ITEMS_FIELD_NUMBER: _ClassVar[int]
            items: _containers.RepeatedCompositeFieldContainer[Graph.Reference]
            def __init__(self, items: _Optional[_Iterable[_Union[Graph.Reference, _Mapping]]] = ...) -> None: ...
        VALUE_FIELD_NUMBER: _ClassVar[int]
        TUPLE_FIELD_NUMBER: _ClassVar[int]
        LIST_FIELD_NUMBER: _ClassVar[int]
        value: str
        tuple: Graph.Reference.Items
        list: Graph.Reference.Items
        def __init__(self, value: _Optional[str] = ..., tuple: _Optional[_Union[Graph.Reference.Items, _Mapping]] = ..., list: _Optional[_Union[Graph.Reference.Items, _Mapping]] = ...) -> None: ...
    class Named(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: _tensor_pb2.Attribute
        def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Attribute, _Mapping]] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ("name", "operator", "inputs", "outputs", "attributes", "device", "origin", "annotations")
        NAME_FIELD_NUMBER: _ClassVar[int]
        OPERATOR_FIELD_NUMBER: _ClassVar[int]
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        OUTPUTS_FIELD_NUMBER: _ClassVar[int]
        ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        ORIGIN_FIELD_NUMBER: _ClassVar[int]
        ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
        name: str
        operator: str
        inputs: _containers.RepeatedCompositeFieldContainer[Graph.Reference]
        outputs: Graph.Reference
        attributes: _containers.RepeatedCompositeFieldContainer[Graph.Named]
        device: str
        origin: str
        annotations: _containers.RepeatedCompositeFieldContainer[Graph.Named]
        def __init__(self, name: _Optional[str] = ..., operator: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Graph.Reference, _Mapping]]] = ..., outputs: _Optional[_Union[Graph.Reference, _Mapping]] = ..., attributes: _Optional[_Iterable[_Union[Graph.Named, _Mapping]]] = ..., device: _Optional[str] = ..., origin: _Optional[str] = ..., annotations: _Optional[_Iterable[_Union[Graph.Named, _Mapping]]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    version: int
    name: str
    inputs: _containers.RepeatedScalarFieldContainer[str]
    values: _containers.RepeatedCompositeFieldContainer[Graph.Value]
    nodes: _containers.RepeatedCompositeFieldContainer[Graph.Node]
    annotations: _containers.RepeatedCompositeFieldContainer[Graph.Named]
    output_names: _containers.RepeatedScalarFieldContainer[str]
    outputs: Graph.Reference
    def __init__(self, version: _Optional[int] = ..., name: _Optional[str] = ..., inputs: _Optional[_Iterable[str]] = ..., values: _Optional[_Iterable[_Union[Graph.Value, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Graph.Node, _Mapping]]] = ..., annotations: _Optional[_Iterable[_Union[Graph.Named, _Mapping]]] = ..., output_names: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Union[Graph.Reference, _Mapping]] = ...) -> None: ...
