import { lstatSync, readdirSync, type Stats, statSync } from 'node:fs'
import { basename, dirname, join, relative, resolve, sep } from 'node:path'
import { ServeError } from '../../../base/core/errors.js'
import { resolveLinks } from '../../../base/system/files.js'
import { type Origin, OutputPaths, outputEnding, readOrigins, reportName } from './output-paths.js'
import { counted } from './progress-bar.js'

export interface InputFile {
  readonly path: string
  /** With links followed. It says whether two runs have the same input. */
  readonly realPath: string
  /** From the input folder, with forward slashes. */
  readonly name: string
  readonly size: number
  readonly modifiedMs: number
  /** Whether its output is written as CSV records, which may span lines. */
  readonly isCsv?: boolean | undefined
}

/** The file, or those in and under the folder by name, without hidden ones and the output's. */
export async function listInputFiles(input: string, output: string): Promise<InputFile[]> {
  const stats = statSync(input, { throwIfNoEntry: false })
  if (stats === undefined) throw new ServeError('USAGE', `--input ${input} does not exist.`)
  const outputStats = statSync(output, { throwIfNoEntry: false })
  if (outputStats?.isDirectory() === false) {
    throw new ServeError('USAGE', `--output ${output} is a file. Name a folder.`)
  }
  if (stats.isFile()) return [describe(input, await resolveLinks(input), basename(input), stats)]
  if (!stats.isDirectory()) {
    const detail = 'A pipe cannot be read twice, as resuming needs. Save it to a file.'
    throw new ServeError('USAGE', `--input ${input} is neither a file nor a folder`, detail)
  }
  const outputs = outputStats ? [await resolveLinks(output)] : []
  if (outputs.includes(await resolveLinks(input))) {
    const detail = 'The next run would take the answers for input. Name another.'
    throw new ServeError('USAGE', '--output is the same folder as --input', detail)
  }
  const files: InputFile[] = []
  for await (const file of walk(input, '', outputs)) files.push(file)
  if (files.length === 0) throw new ServeError('USAGE', `--input ${input} holds no files.`)
  return files
}

/** `closed` has the folders not to enter, which keeps a link to a parent from looping. */
async function* walk(
  folder: string,
  prefix: string,
  closed: readonly string[],
): AsyncGenerator<InputFile> {
  const real = await resolveLinks(folder)
  if (closed.includes(real)) return
  for (const name of readdirSync(folder).sort()) {
    if (name.startsWith('.')) continue
    const path = join(folder, name)
    const stats = statSync(path, { throwIfNoEntry: false })
    if (stats?.isDirectory()) yield* walk(path, `${prefix}${name}/`, [...closed, real])
    // A broken link is listed, so that it is reported as failed and not silently missed.
    else if (stats === undefined) yield describe(path, resolve(path), prefix + name)
    else if (stats.isFile()) {
      const isLink = lstatSync(path).isSymbolicLink()
      const realPath = isLink ? await resolveLinks(path) : join(real, name)
      yield describe(path, realPath, prefix + name, stats)
    }
  }
}

function describe(path: string, realPath: string, name: string, stats?: Stats): InputFile {
  return { path, realPath, name, size: stats?.size ?? 0, modifiedMs: stats?.mtimeMs ?? 0 }
}

// Keeps what earlier runs wrote from being sent as input.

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
