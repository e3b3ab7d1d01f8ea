"""`caffe2.python.serialized_test`: tests that are compared with golden files."""
