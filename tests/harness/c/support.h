/* All that a test of the public API needs. */
#ifndef SUPPORT_SUPPORT_H
#define SUPPORT_SUPPORT_H

#include "check.h"
#include "fixture.h"
#include "pair.h"
#include "peer.h"
#include "processes.h"
#include "random.h"
#include "sockets.h"
#include "thread.h"

#endif
