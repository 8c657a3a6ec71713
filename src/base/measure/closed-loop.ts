import type { Clock } from '../core/clock.js'

export interface Load {
  readonly concurrency: number
  readonly requests: number
  /** After this, no more requests start. */
  readonly limitMs?: number | undefined
}

export interface Measurement {
  readonly requests: number
  readonly failed: number
  readonly firstFailure: string | undefined
  /** Of the requests that succeeded. */
  readonly timesMs: readonly number[]
  readonly elapsedMs: number
}

/** Makes request number `index`, and resolves with the cause if it failed. A rejection ends the run. */
export type Send = (index: number) => Promise<string | undefined>

/** Each client sends its next request as soon as it has a response. */
export async function measure(
  send: Send,
  { concurrency, requests, limitMs = Number.POSITIVE_INFINITY }: Load,
  clock: Clock,
  onProgress: (done: number) => void = () => {},
): Promise<Measurement> {
  const timesMs: number[] = []
  const startedAt = clock.now()
  let [sent, failed, isBroken] = [0, 0, false]
  let firstFailure: string | undefined
  const call = async (): Promise<void> => {
    do {
      const sentAt = clock.now()
      const failure = await send(sent++)
      if (failure === undefined) timesMs.push(clock.now() - sentAt)
      else failed += 1
      firstFailure ??= failure
      onProgress(timesMs.length + failed)
    } while (sent < requests && !isBroken && clock.now() - startedAt < limitMs)
  }
  await Promise.all(Array.from({ length: Math.min(concurrency, requests) }, call)).finally(() => {
    isBroken = true
  })
  return { requests: sent, failed, firstFailure, timesMs, elapsedMs: clock.now() - startedAt }
}
