/**
 * What the run serves. A job is not tried again after a hang, so the two models that are made to
 * hang get plain requests only.
 */
export const models = {
  threads: { isolation: 'thread', responseTimeout: 120 },
  processes: { isolation: 'process', responseTimeout: 120 },
  weighted: { isolation: 'thread', responseTimeout: 120 },
  hanging_threads: { isolation: 'thread', responseTimeout: 3 },
  hanging_processes: { isolation: 'process', responseTimeout: 3 },
} as const

export type ModelName = keyof typeof models
export type TargetName = ModelName | 'flow'

export const modelNames = Object.keys(models) as ModelName[]
export const targetNames: readonly TargetName[] = [...modelNames, 'flow']
/** With their versions. The workflow is named too. */
export const namedAtStart = new Map<ModelName, readonly number[]>([
  ['threads', [1]],
  ['processes', [1]],
  ['weighted', [1, 2]],
])
export const batchSize = 8
export const queueSize = 100

/** Each target returns `id * stride + version`, which shows whose result it is and who gave it. */
export const stride = 1_000_000

/** The targets that each put a number into this one's result. */
export function contributorsOf(target: TargetName): readonly TargetName[] {
  return target === 'flow' ? ['flow', 'threads', 'processes'] : [target]
}

export function pathOf(target: TargetName): string {
  return target === 'flow' ? '/wfpredict/flow' : `/predictions/${target}`
}
