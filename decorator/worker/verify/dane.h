/* DANE: matching a chain against TLSA records. */
#ifndef WORKER_VERIFY_DANE_H
#define WORKER_VERIFY_DANE_H

#include "decorator/worker/verify/trial.h"

voter vote_dane;

#endif
