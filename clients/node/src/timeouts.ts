import { setTimeout as sleep } from "node:timers/promises";

import { Code, ConnectError, type Interceptor } from "@connectrpc/connect";

export const KEEPALIVE = { pingIntervalMs: 30_000, pingTimeoutMs: 10_000 };

const QUICK = /^(Get|List|Explain|WhatIf)/;
const REPEATABLE = /^(Get|List|Explain|WhatIf|BatchExplain|Check|Render)/;
const BACKOFFS_MS = [100, 200, 400];

export function timedOut(): ConnectError {
  return new ConnectError("the server did not answer in time", Code.DeadlineExceeded);
}

/** Gives quick calls a deadline, unless `timeoutMs` is 0, and retries those that change nothing. */
export function deadlinesAndRetries(timeoutMs: number): Interceptor {
  return (next) => async (request) => {
    if (request.stream || !REPEATABLE.test(request.method.name)) return next(request);
    const bounded = timeoutMs && QUICK.test(request.method.name) && !request.header.has("grpc-timeout");
    const late = new AbortController();
    const timer = bounded ? setTimeout(() => late.abort(timedOut()), timeoutMs) : undefined;
    const signal = AbortSignal.any([request.signal, late.signal]);
    try {
      for (const backoff of BACKOFFS_MS) {
        try {
          return await next({ ...request, signal });
        } catch (error) {
          if (ConnectError.from(error).code !== Code.Unavailable) throw error;
          await sleep(backoff * (0.8 + 0.4 * Math.random()));
        }
      }
      return await next({ ...request, signal });
    } finally {
      clearTimeout(timer);
    }
  };
}
