from oplab.formats import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Example(_message.Message):
    __slots__ = ("inputs", "attrs", "upstream", "earlier", "roles", "sizes")
    class Role(_message.Message):
        __slots__ = ("name", "axes", "low", "high", "nonfinite", "layouts", "below", "total", "order", "guessed", "fixed", "or_values")
        NAME_FIELD_NUMBER: _ClassVar[int]
        AXES_FIELD_NUMBER: _ClassVar[int]
        LOW_FIELD_NUMBER: _ClassVar[int]
        HIGH_FIELD_NUMBER: _ClassVar[int]
        NONFINITE_FIELD_NUMBER: _ClassVar[int]
        LAYOUTS_FIELD_NUMBER: _ClassVar[int]
        BELOW_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        ORDER_FIELD_NUMBER: _ClassVar[int]
        GUESSED_FIELD_NUMBER: _ClassVar[int]
        FIXED_FIELD_NUMBER: _ClassVar[int]
        OR_VALUES_FIELD_NUMBER: _ClassVar[int]
        name: str
        axes: _containers.RepeatedScalarFieldContainer[str]
        low: float
        high: float
        nonfinite: bool
        layouts: _containers.RepeatedScalarFieldContainer[str]
        below: str
        total: str
        order: str
        guessed: bool
        fixed: bool
        or_values: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, name: _Optional[str] = ..., axes: _Optional[_Iterable[str]] = ..., low: _Optional[float] = ..., high: _Optional[float] = ..., nonfinite: bool = ..., layouts: _Optional[_Iterable[str]] = ..., below: _Optional[str] = ..., total: _Optional[str] = ..., order: _Optional[str] = ..., guessed: bool = ..., fixed: bool = ..., or_values: _Optional[_Iterable[int]] = ...) -> None: ...
    class Named(_message.Message):
        __slots__ = ("name", "value")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        name: str
        value: _tensor_pb2.Attribute
        def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[_tensor_pb2.Attribute, _Mapping]] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    UPSTREAM_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Attribute]
    attrs: _containers.RepeatedCompositeFieldContainer[Example.Named]
    upstream: _tensor_pb2.Attribute
    earlier: Example
    roles: _containers.RepeatedCompositeFieldContainer[Example.Role]
    sizes: _containers.RepeatedCompositeFieldContainer[Example.Named]
    def __init__(self, inputs: _Optional[_Iterable[_Union[_tensor_pb2.Attribute, _Mapping]]] = ..., attrs: _Optional[_Iterable[_Union[Example.Named, _Mapping]]] = ..., upstream: _Optional[_Union[_tensor_pb2.Attribute, _Mapping]] = ..., earlier: _Optional[_Union[Example, _Mapping]] = ..., roles: _Optional[_Iterable[_Union[Example.Role, _Mapping]]] = ..., sizes: _Optional[_Iterable[_Union[Example.Named, _Mapping]]] = ...) -> None: ...

class Counterexample(_message.Message):
    __slots__ = ("name", "steps", "triggers", "pattern", "notes", "replay", "seed", "outputs", "node", "graph", "cause", "calling")
    class Step(_message.Message):
        __slots__ = ("example", "part", "kind", "message", "label", "got", "expected", "wrong", "index", "position", "severity", "change", "traceback")
        EXAMPLE_FIELD_NUMBER: _ClassVar[int]
        PART_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        LABEL_FIELD_NUMBER: _ClassVar[int]
        GOT_FIELD_NUMBER: _ClassVar[int]
        EXPECTED_FIELD_NUMBER: _ClassVar[int]
        WRONG_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        POSITION_FIELD_NUMBER: _ClassVar[int]
        SEVERITY_FIELD_NUMBER: _ClassVar[int]
        CHANGE_FIELD_NUMBER: _ClassVar[int]
        TRACEBACK_FIELD_NUMBER: _ClassVar[int]
        example: Example
        part: str
        kind: str
        message: str
        label: str
        got: _tensor_pb2.Tensor
        expected: _tensor_pb2.Tensor
        wrong: _tensor_pb2.Tensor
        index: _tensor_pb2.Attribute
        position: _tensor_pb2.Attribute
        severity: float
        change: str
        traceback: str
        def __init__(self, example: _Optional[_Union[Example, _Mapping]] = ..., part: _Optional[str] = ..., kind: _Optional[str] = ..., message: _Optional[str] = ..., label: _Optional[str] = ..., got: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., expected: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., wrong: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., index: _Optional[_Union[_tensor_pb2.Attribute, _Mapping]] = ..., position: _Optional[_Union[_tensor_pb2.Attribute, _Mapping]] = ..., severity: _Optional[float] = ..., change: _Optional[str] = ..., traceback: _Optional[str] = ...) -> None: ...
    class Trigger(_message.Message):
        __slots__ = ("kind", "sentence", "neighbour")
        KIND_FIELD_NUMBER: _ClassVar[int]
        SENTENCE_FIELD_NUMBER: _ClassVar[int]
        NEIGHBOUR_FIELD_NUMBER: _ClassVar[int]
        kind: str
        sentence: str
        neighbour: Example
        def __init__(self, kind: _Optional[str] = ..., sentence: _Optional[str] = ..., neighbour: _Optional[_Union[Example, _Mapping]] = ...) -> None: ...
    class Output(_message.Message):
        __slots__ = ("dtype", "shape")
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        dtype: str
        shape: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
    class Calling(_message.Message):
        __slots__ = ("framework", "device", "keywords", "owed")
        FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        KEYWORDS_FIELD_NUMBER: _ClassVar[int]
        OWED_FIELD_NUMBER: _ClassVar[int]
        framework: str
        device: str
        keywords: _containers.RepeatedCompositeFieldContainer[Example.Named]
        owed: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, framework: _Optional[str] = ..., device: _Optional[str] = ..., keywords: _Optional[_Iterable[_Union[Example.Named, _Mapping]]] = ..., owed: _Optional[_Iterable[int]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TRIGGERS_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    CALLING_FIELD_NUMBER: _ClassVar[int]
    name: str
    steps: _containers.RepeatedCompositeFieldContainer[Counterexample.Step]
    triggers: _containers.RepeatedCompositeFieldContainer[Counterexample.Trigger]
    pattern: str
    notes: _containers.RepeatedScalarFieldContainer[str]
    replay: str
    seed: _tensor_pb2.Attribute
    outputs: _containers.RepeatedCompositeFieldContainer[Counterexample.Output]
    node: str
    graph: str
    cause: Counterexample
    calling: Counterexample.Calling
    def __init__(self, name: _Optional[str] = ..., steps: _Optional[_Iterable[_Union[Counterexample.Step, _Mapping]]] = ..., triggers: _Optional[_Iterable[_Union[Counterexample.Trigger, _Mapping]]] = ..., pattern: _Optional[str] = ..., notes: _Optional[_Iterable[str]] = ..., replay: _Optional[str] = ..., seed: _Optional[_Union[_tensor_pb2.Attribute, _Mapping]] = ..., outputs: _Optional[_Iterable[_Union[Counterexample.Output, _Mapping]]] = ..., node: _Optional[str] = ..., graph: _Optional[str] = ..., cause: _Optional[_Union[Counterexample, _Mapping]] = ..., calling: _Optional[_Union[Counterexample.Calling, _Mapping]] = ...) -> None: ...
