import { stat } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { sum } from '../core/numbers.js'
import { readOutline } from '../onnx/outline.js'

/** What can be known of a model from its file, before any worker loads it. */
export interface ModelFileFacts {
  readonly weightBytes: number
  readonly hasGroupedAttention?: boolean
}

export async function inspectModelFile(path: string | undefined): Promise<ModelFileFacts> {
  if (path === undefined) return { weightBytes: 0 }
  const { operators, externalFiles } = await readOutline(path)
  const files = [path, ...externalFiles.map((name) => join(dirname(path), name))]
  const sizes = await Promise.all(files.map(async (file) => (await stat(file)).size))
  return {
    weightBytes: sum(sizes),
    hasGroupedAttention: operators.has('GroupQueryAttention'),
  }
}
