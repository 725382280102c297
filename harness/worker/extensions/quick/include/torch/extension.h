// Stands in for torch's header of this name.
#pragma once
#include <kh_quick/binding.h>
#include <torch/types.h>
