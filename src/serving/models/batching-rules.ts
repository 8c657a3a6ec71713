import type { ModelSettings } from '../../base/core/model-settings.js'
import type { JoinVerdict } from '../../base/core/servable.js'
import type { JoinCheck, RunLimits } from '../../runtime/wire/messages.js'
import type { BatchLimits } from '../scheduling/batcher.js'
import type { Backend } from './backend.js'

export interface Batching {
  /** What the settings and defaults come to, as describe shows it. */
  readonly batchSize: number
  readonly maxBatchDelayMs: number
  /** What the batcher does. Gathering requests that cannot share a run would only delay them. */
  readonly limits: BatchLimits
  readonly runLimits: RunLimits
  readonly verdict: JoinVerdict | undefined
}

const defaultBatchSize = 32
const torchServeDelayMs = 100
const defaultMaxRows = 256
/** A function gains nothing from a batch but fewer messages, which matters only if it is quick. */
const functionBatchMs = 5

/** `finding` is undefined until a worker has loaded, and for a handler that takes whole batches. */
export function decideBatching(
  settings: ModelSettings,
  { handlerKind, generates }: Pick<Backend, 'handlerKind' | 'generates'>,
  finding: JoinCheck | undefined,
): Batching {
  const verdict = finding && judge(settings, finding)
  const mayJoin = verdict?.joined !== false
  // A generator's requests can still take turns, so that none waits for another's whole answer.
  const runsApart = !mayJoin && !generates
  const isUsers = handlerKind === 'own' || handlerKind === 'python'
  const byDefault = settings.batchSize === undefined && !isUsers && !runsApart
  const batchSize = settings.batchSize ?? (byDefault ? defaultBatchSize : 1)
  const maxBatchDelayMs = settings.maxBatchDelayMs ?? (byDefault ? 0 : torchServeDelayMs)
  return {
    batchSize,
    maxBatchDelayMs,
    limits: {
      batchSize: runsApart ? 1 : batchSize,
      maxBatchDelayMs,
      spread: byDefault && maxBatchDelayMs === 0,
      targetBatchMs: byDefault && handlerKind === 'function' ? functionBatchMs : undefined,
    },
    runLimits: {
      join: mayJoin,
      isForced: settings.joinRequests === 'always',
      maxRows: settings.maxBatchRows ?? Math.max(defaultMaxRows, batchSize),
      maxTokens: settings.maxBatchTokens,
    },
    verdict,
  }
}

function judge({ joinRequests }: ModelSettings, { kind, reason }: JoinCheck): JoinVerdict {
  if (kind === 'impossible') return { joined: false, reason }
  if (joinRequests !== 'checked') {
    return { joined: joinRequests === 'always', reason: `joinRequests is ${joinRequests}` }
  }
  return { joined: kind === 'safe', reason }
}
