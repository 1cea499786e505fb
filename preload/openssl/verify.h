/* The checks that libssl would have made for the program, on top of the policy's. */
#ifndef PRELOAD_OPENSSL_VERIFY_H
#define PRELOAD_OPENSSL_VERIFY_H

#include "preload/openssl/objects.h"

approve_function connection_approve;

#endif
