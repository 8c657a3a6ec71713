// Turns SIGINT and SIGTERM into an AbortSignal.

const signals = ['SIGINT', 'SIGTERM'] as const

/** Calls `listener` for each of the two signals, until the returned function is called. */
export function onStopSignal(listener: () => void): () => void {
  for (const signal of signals) process.on(signal, listener)
  return () => {
    for (const signal of signals) process.off(signal, listener)
  }
}

/** Terminals and npm can deliver one Ctrl-C twice. */
const repeatedSignalMs = 500

/** The second signal is left to kill the process: `process.exit()` would abort it inside a run. */
export function stopOnSignal(): { readonly signal: AbortSignal; readonly release: () => void } {
  const controller = new AbortController()
  const release = onStopSignal(() => {
    controller.abort()
    setTimeout(release, repeatedSignalMs).unref()
  })
  return { signal: controller.signal, release }
}

/** Lets `work` clean up, as by removing a partial file, before the process exits. */
export function untilInterrupted<Result>(
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const { signal, release } = stopOnSignal()
  return work(signal).finally(release)
}
