import { duration, type ValueType, wholeNumber } from '../../base/config/values.js'
import type { NodeSettings } from '../../base/core/workflow-package.js'
import { type Keys, problemAt, wrongValue } from './entries.js'

const settingTypes = {
  'min-workers': wholeNumber(0),
  'max-workers': wholeNumber(1),
  'batch-size': wholeNumber(1),
  'max-batch-delay': duration('milliseconds', { zero: true }),
  'retry-attempts': wholeNumber(0),
  'timeout-ms': duration('milliseconds'),
} satisfies Record<string, ValueType<number>>

export const settingKeys = Object.keys(settingTypes)

/** The settings of a loaded model, as opposed to those of a call to it. */
export const workerKeys = ['min-workers', 'max-workers', 'batch-size', 'max-batch-delay']

export function readSettings(keys: Keys): NodeSettings {
  function read(key: keyof typeof settingTypes): number | undefined {
    const entry = keys.get(key)
    if (entry === undefined) return undefined
    const type = settingTypes[key]
    const value = entry.value.kind === 'scalar' ? type.parse(entry.value.toData()) : undefined
    if (value !== undefined) return value
    throw wrongValue(entry, type.expected, 'Write it in digits, or remove the line.')
  }

  const [minWorkers, maxWorkers] = [read('min-workers'), read('max-workers')]
  const minimum = keys.get('min-workers')
  if (minimum !== undefined && (minWorkers ?? 0) > (maxWorkers ?? Infinity)) {
    throw problemAt(
      minimum.origin,
      `min-workers (${minWorkers}) is above max-workers (${maxWorkers})`,
      'Lower the first or raise the second.',
    )
  }
  return {
    minWorkers,
    maxWorkers,
    batchSize: read('batch-size'),
    maxBatchDelayMs: read('max-batch-delay'),
    retryAttempts: read('retry-attempts'),
    timeoutMs: read('timeout-ms'),
  }
}

/** For a node that loads no model of its own. */
export function inheritCallSettings(own: NodeSettings, defaults: NodeSettings): NodeSettings {
  return {
    ...own,
    retryAttempts: own.retryAttempts ?? defaults.retryAttempts,
    timeoutMs: own.timeoutMs ?? defaults.timeoutMs,
  }
}

/** An inherited worker count gives way to the node's own. */
export function inheritAllSettings(own: NodeSettings, defaults: NodeSettings): NodeSettings {
  const { minWorkers: min, maxWorkers: max } = defaults
  return {
    ...inheritCallSettings(own, defaults),
    minWorkers: own.minWorkers ?? (min && Math.min(min, own.maxWorkers ?? min)),
    maxWorkers: own.maxWorkers ?? (max && Math.max(max, own.minWorkers ?? max)),
    batchSize: own.batchSize ?? defaults.batchSize,
    maxBatchDelayMs: own.maxBatchDelayMs ?? defaults.maxBatchDelayMs,
  }
}
