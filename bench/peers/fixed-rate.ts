// Requests that arrive on a schedule, whatever becomes of the earlier ones.
import { on } from 'node:events'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { Pool } from 'undici'
import { percentile } from '../report.js'
import type { Target } from './server.js'

interface Schedule {
  readonly rate: number
  readonly count: number
}

const nowMs = (): number => Number(process.hrtime.bigint()) / 1e6

/** Each request is timed from when it was due, so that a late send cannot hide a stall. */
export async function fixedRate(
  target: Target,
  rate: number,
  seconds: number,
): Promise<{ p50: number; p99: number; failed: number }> {
  const { origin, pathname } = new URL(target.url)
  const pool = new Pool(origin, { headersTimeout: 60_000 })
  const send = async (position: number, dueAt: number): Promise<number> => {
    const payload = target.payloads[position % target.payloads.length]
    const { statusCode, body } = await pool.request({ path: pathname, method: 'POST', ...payload })
    await body.arrayBuffer()
    return statusCode === 200 ? nowMs() - dueAt : Number.NaN
  }
  try {
    await send(0, 0)
    const schedule: Schedule = { rate, count: Math.ceil(rate * seconds) }
    const clock = new Worker(new URL(import.meta.url), { workerData: schedule })
    const responses: Promise<number>[] = []
    for await (const [dueAt] of on(clock, 'message')) {
      responses.push(send(responses.length, dueAt).catch(() => Number.NaN))
      if (responses.length === schedule.count) break
    }
    const times = (await Promise.all(responses)).filter(Number.isFinite)
    if (times.length === 0) throw new Error(`Every request failed at ${rate} a second.`)
    const failed = responses.length - times.length
    return { p50: percentile(times, 0.5), p99: percentile(times, 0.99), failed }
  } finally {
    await pool.destroy()
  }
}

// A timer is up to a millisecond late, which is more than a fast server takes. This wait is not.
if (!isMainThread) {
  const { rate, count }: Schedule = workerData
  const [never, start] = [new Int32Array(new SharedArrayBuffer(4)), nowMs() + 20]
  for (let position = 0; position <= count; position++) {
    const dueAt = start + (position * 1000) / rate
    while (nowMs() < dueAt) Atomics.wait(never, 0, 0, dueAt - nowMs())
    parentPort?.postMessage(dueAt)
  }
}
