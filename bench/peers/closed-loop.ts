// Clients that each send again as soon as they are answered.
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { percentile } from '../report.js'
import { runWrk } from '../wrk.js'
import { sources } from './install.js'
import type { Target } from './server.js'

export interface ClosedLoad {
  readonly clients: number
  readonly seconds: number
  /** For a model so slow that filling the queue takes a real part of the time. */
  readonly isSlow?: boolean
  readonly isWarmUp?: boolean
}

interface WrkReport {
  readonly requests: number
  readonly seconds: number
  /** Responses with an error status, which `requests` includes. */
  readonly refused: number
  readonly broken: number
  readonly p50: number
  readonly p99: number
  readonly times: readonly number[]
}

export async function closedLoop(
  { url, payloads, folder }: Target,
  { clients, seconds, isSlow = false, isWarmUp = false }: ClosedLoad,
): Promise<{ rate: number; p50: number; p99: number; failed: number }> {
  const { host, pathname } = new URL(url)
  for (const [position, { headers, body }] of payloads.entries()) {
    const fields = Object.entries({ host, ...headers, 'content-length': body.length })
    const head = [`POST ${pathname} HTTP/1.1`, ...fields.map((it) => it.join(': ')), '', '']
    const bytes = Buffer.concat([Buffer.from(head.join('\r\n')), body])
    await writeFile(join(folder, `${position}.http`), bytes)
  }
  const script = [folder, String(payloads.length), isSlow || clients === 1 ? 'timed' : 'counted']
  const output = await runWrk(url, join(sources, 'rotate.lua'), clients, seconds, script)
  const report: WrkReport = JSON.parse(output.slice(output.indexOf('{')))
  const [answered, failed] = [report.requests - report.refused, report.refused + report.broken]
  if (answered === 0 && !isWarmUp) throw new Error(`No response came in ${seconds} s of load.`)
  const rate = (isSlow && steadyRate(report.times)) || answered / report.seconds
  const { p50, p99 } = clients === 1 ? latenciesOfOne(report.times) : report
  return { rate, p50, p99, failed }
}

/** From each response to the next. wrk's own figures add made-up requests for each stall. */
function latenciesOfOne(times: readonly number[]): { p50: number; p99: number } {
  const gaps = times.slice(1).map((time, at) => (time - (times[at] ?? 0)) * 1000)
  return { p50: percentile(gaps, 0.5), p99: percentile(gaps, 0.99) }
}

/**
 * The slope of responses against time, by least squares. A plain count would charge a server for the
 * batches that are under way when the load ends, and so favour small batches.
 */
function steadyRate(times: readonly number[]): number {
  const meanTime = times.reduce((sum, time) => sum + time, 0) / times.length
  let [covariance, variance] = [0, 0]
  for (const [count, time] of times.entries()) {
    covariance += (time - meanTime) * count
    variance += (time - meanTime) ** 2
  }
  return covariance / variance
}
