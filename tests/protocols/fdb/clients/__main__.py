import ast
import importlib
import sys

import fdb

module, function, api, arguments = sys.argv[1:]
fdb.api_version(int(api))
getattr(importlib.import_module(module), function)(fdb.open(), *ast.literal_eval(arguments))
