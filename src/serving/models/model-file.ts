import { existsSync } from 'node:fs'
import { stat } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { generatorPartsOf, readOutline } from '../../artifacts/onnx/model-files.js'
import { sum } from '../../base/core/numbers.js'
import type { GeneratorFiles } from '../../runtime/wire/messages.js'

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

/** Finds the graphs that go with a generator's file, and takes them as one model. */
export async function inspectGenerator(
  modelFile: string,
): Promise<{ readonly file: ModelFileFacts; readonly generator: GeneratorFiles }> {
  const alone = { decoder: modelFile, firstDecoder: undefined, encoder: undefined }
  const parts = generatorPartsOf(modelFile, existsSync) ?? alone
  const decoder = await inspectModelFile(parts.decoder)
  const others = await Promise.all([parts.firstDecoder, parts.encoder].map(inspectModelFile))
  const weightBytes = others.reduce((sum, it) => sum + it.weightBytes, decoder.weightBytes)
  const hasGroupedAttention = decoder.hasGroupedAttention === true
  return {
    file: { ...decoder, weightBytes },
    generator: { ...parts, weightBytes: decoder.weightBytes, hasGroupedAttention },
  }
}
