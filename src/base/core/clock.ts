export type Cancel = () => void

/** Time, in milliseconds from an arbitrary start. Tests hand in one that they control. */
export interface Clock {
  now(): number
  /** Milliseconds since 1970, for what must outlast the process. It can jump. */
  epoch(): number
  /** Any delay is honoured, however long. */
  after(delayMs: number, callback: () => void): Cancel
  /** Calls back once the input that has already arrived has been read. */
  soon(callback: () => void): void
}

/** Node fires a longer timer at once. */
const maxTimerMs = 2 ** 31 - 1

export const systemClock: Clock = {
  now: () => performance.now(),
  epoch: () => Date.now(),
  after(delayMs, callback) {
    let timer: NodeJS.Timeout
    const wait = (remainingMs: number): void => {
      timer =
        remainingMs > maxTimerMs
          ? setTimeout(wait, maxTimerMs, remainingMs - maxTimerMs)
          : setTimeout(callback, Math.ceil(remainingMs))
    }
    wait(delayMs)
    return () => clearTimeout(timer)
  },
  soon(callback) {
    setImmediate(callback)
  },
}

/** Settles as `work` does, or rejects with `lateError()` after `limitMs`. The work goes on. */
export function within<Value>(
  clock: Clock,
  limitMs: number,
  work: Promise<Value>,
  lateError: () => Error,
): Promise<Value> {
  return new Promise((resolve, reject) => {
    const cancel = clock.after(limitMs, () => reject(lateError()))
    work.then(resolve, reject).finally(cancel)
  })
}

/** Waits for `work` to settle either way, but no longer than `limitMs`. Resolves with whether it did. */
export function settlesWithin(
  clock: Clock,
  limitMs: number,
  work: Promise<unknown>,
): Promise<boolean> {
  return new Promise((resolve) => {
    const cancel = clock.after(limitMs, () => resolve(false))
    void Promise.allSettled([work]).then(() => {
      cancel()
      resolve(true)
    })
  })
}

/** Settles as `work` does, or rejects once `signal` aborts. The work goes on. */
export function unlessAborted<Value>(work: Promise<Value>, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(signal.reason)
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', stop))
    if (signal.aborted) stop()
    else signal.addEventListener('abort', stop)
  })
}

export function pause(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  let cancel: Cancel | undefined
  const over = new Promise<void>((resolve) => {
    cancel = clock.after(delayMs, resolve)
  })
  return signal ? unlessAborted(over, signal).finally(cancel) : over
}
