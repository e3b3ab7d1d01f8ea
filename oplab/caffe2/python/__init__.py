"""`caffe2.python`: Caffe2's names, module by module."""
