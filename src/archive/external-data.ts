import { basename, dirname, join } from 'node:path'
import { ServeError } from '../core/errors.js'
import { readOutline } from '../onnx/outline.js'
import { confine, isFile } from './paths.js'

/** The data files that an ONNX model names, as clean paths relative to its folder. */
export async function listDataFiles(modelFile: string): Promise<string[]> {
  const names = (await readOutline(modelFile)).externalFiles.map((location) => {
    const name = confine(location)
    if (name) return name
    throw new ServeError(
      'INVALID_MODEL',
      `${basename(modelFile)} names a data file outside its folder: ${JSON.stringify(location)}`,
      'Save the model again with its external data in its own folder, under a relative name.',
    )
  })
  return [...new Set(names)]
}

/** As `listDataFiles`, and each of them must be there. */
export async function requireDataFiles(modelFile: string): Promise<string[]> {
  const names = await listDataFiles(modelFile)
  for (const name of names) {
    if (await isFile(join(dirname(modelFile), name))) continue
    throw new ServeError(
      'INVALID_MODEL',
      `${basename(modelFile)} keeps its weights in ${name}, which is missing`,
      `Put ${name} in the same folder as ${basename(modelFile)}.`,
    )
  }
  return names
}
