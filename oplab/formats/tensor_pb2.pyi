from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tensor(_message.Message):
    __slots__ = ("dtype", "shape", "data", "strides", "offset")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    strides: _containers.RepeatedScalarFieldContainer[int]
    offset: int
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., strides: _Optional[_Iterable[int]] = ..., offset: _Optional[int] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("boolean", "integer", "big_integer", "real", "text", "data", "dtype", "tuple", "list", "array", "scalar", "fields")
    class Items(_message.Message):
        __slots__ = ("items",)
        ITEMS_FIELD_NUMBER: _ClassVar[int]
        items: _containers.RepeatedCompositeFieldContainer[Attribute]
        def __init__(self, items: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ...) -> None: ...
    class Fields(_message.Message):
        __slots__ = ("names", "values", "has_attributes")
        NAMES_FIELD_NUMBER: _ClassVar[int]
        VALUES_FIELD_NUMBER: _ClassVar[int]
        HAS_ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
        names: _containers.RepeatedCompositeFieldContainer[Attribute]
        values: _containers.RepeatedCompositeFieldContainer[Attribute]
        has_attributes: bool
        def __init__(self, names: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ..., values: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ..., has_attributes: bool = ...) -> None: ...
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    BIG_INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    TUPLE_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    SCALAR_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    boolean: bool
    integer: int
    big_integer: str
    real: float
    text: str
    data: bytes
    dtype: str
    tuple: Attribute.Items
    list: Attribute.Items
    array: Tensor
    scalar: Tensor
    fields: Attribute.Fields
    def __init__(self, boolean: bool = ..., integer: _Optional[int] = ..., big_integer: _Optional[str] = ..., real: _Optional[float] = ..., text: _Optional[str] = ..., data: _Optional[bytes] = ..., dtype: _Optional[str] = ..., tuple: _Optional[_Union[Attribute.Items, _Mapping]] = ..., list: _Optional[_Union[Attribute.Items, _Mapping]] = ..., array: _Optional[_Union[Tensor, _Mapping]] = ..., scalar: _Optional[_Union[Tensor, _Mapping]] = ..., fields: _Optional[_Union[Attribute.Fields, _Mapping]] = ...) -> None: ...
