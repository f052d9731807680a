// All that a family's file needs to define its ops.
#pragma once

#include "dialect/Graph/Matchers.h"
#include "dialect/Interfaces/Gradients.h"
#include "dialect/Interfaces/Rules.h"
#include "dialect/Interfaces/ScalarBuilder.h"
