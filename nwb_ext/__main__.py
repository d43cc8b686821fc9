from importlib import import_module

import_module("trialwise.cli").main()
