/* What OpenSSL can do with a stand-in key: sign a whole message. All else is refused, with a cause.
 */
#ifndef STANDIN_OPERATIONS_H
#define STANDIN_OPERATIONS_H

#include "standin/key.h"

/* The algorithms for one of OpenSSL's operations, the key management included, or NULL. */
const OSSL_ALGORITHM *standin_algorithms(int operation);

#endif
