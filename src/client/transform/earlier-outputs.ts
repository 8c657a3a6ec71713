// Keeps what earlier runs wrote from being sent as input.
import { basename, dirname, relative, sep } from 'node:path'
import { resolveLinks } from '../../archive/paths.js'
import { ServeError } from '../../core/errors.js'
import type { InputFile } from './input-files.js'
import { type Origin, readOrigins } from './output-origins.js'
import { OutputPaths, outputEnding, reportName } from './output-paths.js'
import { counted } from './progress-bar.js'

type ReadList = (folder: string) => Promise<ReadonlyMap<string, Origin> | undefined>

/** An `input` that is itself an output, or an output folder with nothing else, is meant to be sent. */
export async function withoutOutputs(
  files: readonly InputFile[],
  input: string,
  tell: (notice: string) => void,
): Promise<readonly InputFile[]> {
  const lists = new Map<string, ReturnType<ReadList>>()
  const listIn: ReadList = (folder) => {
    const list = lists.get(folder) ?? readOrigins(new OutputPaths(folder))
    lists.set(folder, list)
    return list
  }
  const root = await resolveLinks(input)
  if (files[0]?.realPath === root) return files
  const [inputs, named]: [InputFile[], InputFile[]] = [[], []]
  for (const file of files) {
    const folder = await outputFolderOf(file.realPath, listIn)
    if (folder === undefined) inputs.push(file)
    else if (file.realPath.endsWith('.out') && `${root}${sep}`.startsWith(folder + sep))
      named.push(file)
  }
  if (inputs.length === 0 && named.length > 0) return named
  if (inputs.length === 0)
    throw new ServeError('USAGE', `--input ${input} holds only the outputs of earlier runs.`)
  requireNoLookalike(inputs)
  if (inputs.length < files.length)
    tell(`Leaving out ${counted(files.length - inputs.length, 'file')} that earlier runs wrote.`)
  return inputs
}

/** The output folder that a run wrote this file to, if one did. */
async function outputFolderOf(path: string, listIn: ReadList): Promise<string | undefined> {
  if (basename(path) === reportName) return (await listIn(dirname(path))) && dirname(path)
  if (!outputEnding.test(path)) return undefined
  for (let folder = dirname(path); ; folder = dirname(folder)) {
    const list = await listIn(folder)
    const name = relative(folder, path).replaceAll(sep, '/').replace(outputEnding, '')
    // An output is listed once it is finished.
    if (list !== undefined && (list.has(name) || path.endsWith('.part'))) return folder
    if (folder === dirname(folder)) return undefined
  }
}

/** A folder may have no list. Then `FOLDER/NAME.out` beside the input `NAME` could be either. */
function requireNoLookalike(files: readonly InputFile[]): void {
  const names = new Set(files.map(({ name }) => name))
  for (const { name, path } of files.filter((it) => outputEnding.test(it.name))) {
    const parts = name.replace(outputEnding, '').split('/')
    const depth = parts.findIndex((_, at) => at > 0 && names.has(parts.slice(at).join('/')))
    if (depth < 0) continue
    throw new ServeError(
      'USAGE',
      `${path} looks like the output of ${parts.slice(depth).join('/')}`,
      `Move ${parts.slice(0, depth).join('/')} out of --input, or transform it on its own.`,
    )
  }
}
