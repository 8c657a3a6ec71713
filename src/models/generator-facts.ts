import { existsSync } from 'node:fs'
import { generatorPartsOf } from '../formats/generator-files.js'
import type { GeneratorFiles } from '../wire/messages.js'
import { inspectModelFile, type ModelFileFacts } from './model-file.js'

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
