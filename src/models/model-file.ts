import { stat } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { sum } from '../core/numbers.js'
import { readOutline } from '../onnx/outline.js'
import type { JoinFinding } from '../wire/messages.js'

/** What can be known of a model from its file, before any worker loads it. */
export interface ModelFileFacts {
  readonly weightBytes: number
  /** Set if an operator is known to mix rows, however well a trial with samples might go. */
  readonly mixing: JoinFinding | undefined
  readonly hasGroupedAttention?: boolean
}

/** These take one scale from the whole batch, so each row's rounding depends on its neighbours. */
const dynamicQuantization = /^(DynamicQuantize|QAttention$)/

export async function inspectModelFile(path: string | undefined): Promise<ModelFileFacts> {
  if (path === undefined) return { weightBytes: 0, mixing: undefined }
  const { operators, externalFiles } = await readOutline(path)
  const files = [path, ...externalFiles.map((name) => join(dirname(path), name))]
  const sizes = await Promise.all(files.map(async (file) => (await stat(file)).size))
  const mixer = [...operators].find((operator) => dynamicQuantization.test(operator))
  const reason = `${mixer} (dynamic int8) rounds each row according to the rest of its batch`
  return {
    weightBytes: sum(sizes),
    mixing: mixer === undefined ? undefined : { kind: 'unsafe', reason },
    hasGroupedAttention: operators.has('GroupQueryAttention'),
  }
}
