import type { Servable } from '../base/core/servable.js'
import type { Workflow } from './workflows/workflow.js'

/** How a model or a workflow is served, for the log. */
export function summarise(served: Servable | Workflow): string {
  if ('files' in served)
    return `with the nodes ${served.files.spec.nodes.map(({ name }) => name).join(', ')}`
  const { workers, handler, batchSize, maxBatchDelayMs, joining, settings } = served.first.status()
  const serving = workers.filter(({ state }) => state !== 'stopping' && state !== 'stuck')
  const [first] = serving
  if (first === undefined) return 'with no workers'
  const count = (n: number, noun: string): string => `${n} ${noun}${n === 1 ? '' : 's'}`
  const batches =
    batchSize === 1 || joining?.joined === false
      ? 'no batching'
      : `batches of up to ${batchSize} within ${maxBatchDelayMs} ms`
  return `with the ${handler} handler, ${count(serving.length, settings.isolation === 'process' ? 'process worker' : 'worker')} of ${count(first.threads, 'thread')} on ${first.executionProvider}, and ${batches}`
}
