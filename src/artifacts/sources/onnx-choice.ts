import { ServeError } from '../../base/core/errors.js'
import { usualDecoderAmong } from '../../base/formats/generator-files.js'

const usualNames = ['model.onnx', 'onnx/model.onnx']
const mostNamesShown = 20

export function onnxFilesAmong(names: readonly string[]): string[] {
  return names.filter((name) => /\.onnx$/i.test(name))
}

export function listNames(names: readonly string[]): string {
  const unshown = names.length - mostNamesShown
  return names.slice(0, mostNamesShown).join(', ') + (unshown > 0 ? ` and ${unshown} more` : '')
}

/** The ONNX file to serve when nothing names one: the one with the usual name, or the only one. */
export function chooseOnnxFile(
  names: readonly string[],
  source: string,
  howToChoose: (example: string) => string,
): string | undefined {
  const candidates = onnxFilesAmong(names)
  const usual =
    usualNames.find((name) => candidates.includes(name)) ?? usualDecoderAmong(candidates)
  const [first, second] = candidates
  if (usual !== undefined || first === undefined || second === undefined) return usual ?? first
  throw new ServeError(
    'INVALID_MODEL',
    `${source} has several ONNX files: ${listNames(candidates)}`,
    howToChoose(first),
  )
}
