import type { Outcome, Timing } from '../../base/core/inference.js'
import type { NodeReport } from '../../base/core/run.js'
import type { Exchange } from '../http/exchange.js'

/** Proxies refuse large headers, so a large workflow shows its slowest nodes. */
const mostTimedNodes = 32

/** Sends an outcome of a model or a workflow, with where its time went. */
export function sendOutcome(exchange: Exchange, outcome: Outcome, timing: Timing): void {
  if (timing.nodes !== undefined) describeRun(exchange, timing.runMs, timing.nodes)
  else if (timing.batchSize > 0) describeBatch(exchange, timing)
  if (outcome.kind === 'done') exchange.send(outcome.payload.head?.status ?? 200, outcome.payload)
  else if (outcome.kind === 'chunk') exchange.sendChunk(outcome.payload)
  else exchange.fail(outcome.failure)
}

export function toHundredths(ms: number): number {
  return Math.round(ms * 100) / 100
}

function describeBatch(exchange: Exchange, { queueMs, runMs, batchSize }: Timing): void {
  const times = `queue;dur=${toHundredths(queueMs)}, run;dur=${toHundredths(runMs)}`
  exchange.addHeader('server-timing', `${times}, batch;desc="${batchSize}"`)
}

function describeRun(exchange: Exchange, runMs: number, nodes: readonly NodeReport[]): void {
  let shown = nodes.filter(({ state }) => state !== 'pending')
  if (shown.length > mostTimedNodes)
    shown = shown.sort((one, other) => other.ms - one.ms).slice(0, mostTimedNodes)
  let header = `total;dur=${toHundredths(runMs)}`
  for (const { name, state, attempts, ms } of shown) {
    header += `, ${name.replace(/[^\w.-]/g, '_')};dur=${toHundredths(ms)};desc="${state} attempts=${attempts}"`
  }
  exchange.addHeader('server-timing', header)
  exchange.logAlso({ nodes: header })
}
