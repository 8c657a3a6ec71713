// Lists the files to send, without those that earlier runs wrote.
import { existsSync, lstatSync, readdirSync, type Stats, statSync } from 'node:fs'
import { basename, dirname, join, relative, resolve, sep } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { resolveLinks } from '../../base/system/files.js'
import { counted, notify } from '../status-line.js'
import { OutputPaths, outputEnding, readIndex, reportName } from './output-paths.js'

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

/** Rejects if writing to `output` would replace any of them. */
export async function listInputFiles(input: string, output: string): Promise<InputFile[]> {
  const files = await findFiles(input, output)
  if (!existsSync(output)) return files
  const paths = new OutputPaths(await resolveLinks(output))
  const inputs = new Set(files.map(({ realPath }) => realPath))
  const written = files.flatMap(({ name }) => [paths.finished(name), paths.unfinished(name)])
  const clash = [paths.report, ...written].find((path) => inputs.has(path))
  if (clash === undefined) return files
  throw new ServeError('USAGE', `The run would replace its input ${clash}. Name another --output.`)
}

/** The file, or those in and under the folder by name, without hidden ones and outputs. */
async function findFiles(input: string, output: string): Promise<InputFile[]> {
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
    const detail = 'The next run would take the outputs for input. Name another.'
    throw new ServeError('USAGE', '--output is the same folder as --input', detail)
  }
  const files: InputFile[] = []
  for await (const file of walk(input, '', outputs)) files.push(file)
  if (files.length === 0) throw new ServeError('USAGE', `--input ${input} holds no files.`)
  return withoutOutputs(files, input)
}

/** `excluded` has the folders not to enter, which keeps a link to a parent from looping. */
async function* walk(
  folder: string,
  prefix: string,
  excluded: readonly string[],
): AsyncGenerator<InputFile> {
  const real = await resolveLinks(folder)
  if (excluded.includes(real)) return
  for (const name of readdirSync(folder).sort()) {
    if (name.startsWith('.')) continue
    const path = join(folder, name)
    const stats = statSync(path, { throwIfNoEntry: false })
    if (stats?.isDirectory()) yield* walk(path, `${prefix}${name}/`, [...excluded, real])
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

/** An `input` that is an output folder with nothing else in it is meant to be sent. */
async function withoutOutputs(files: readonly InputFile[], input: string): Promise<InputFile[]> {
  const indexes = new Map<string, ReturnType<typeof readIndex>>()
  const indexIn: typeof readIndex = (folder) => {
    const index = indexes.get(folder) ?? readIndex(folder)
    indexes.set(folder, index)
    return index
  }
  const root = await resolveLinks(input)
  const [inputs, named]: [InputFile[], InputFile[]] = [[], []]
  for (const file of files) {
    const folder = await outputFolderOf(file.realPath, indexIn)
    if (folder === undefined) inputs.push(file)
    else if (file.realPath.endsWith('.out') && `${root}${sep}`.startsWith(folder + sep))
      named.push(file)
  }
  if (inputs.length === 0 && named.length > 0) return named
  if (inputs.length === 0)
    throw new ServeError('USAGE', `--input ${input} holds only the outputs of earlier runs.`)
  requireNoLookalike(inputs)
  if (inputs.length < files.length)
    notify(`Leaving out ${counted(files.length - inputs.length, 'file')} that earlier runs wrote.`)
  return inputs
}

/** The output folder that a run wrote this file to, if one did. */
async function outputFolderOf(
  path: string,
  indexIn: typeof readIndex,
): Promise<string | undefined> {
  if (basename(path) === reportName) return (await indexIn(dirname(path))) && dirname(path)
  if (!outputEnding.test(path)) return undefined
  for (let folder = dirname(path); ; folder = dirname(folder)) {
    const index = await indexIn(folder)
    const name = relative(folder, path).replaceAll(sep, '/').replace(outputEnding, '')
    // An output is listed once it is finished.
    if (index !== undefined && (index.has(name) || path.endsWith('.part'))) return folder
    if (folder === dirname(folder)) return undefined
  }
}

/** A folder may have no index. Then `FOLDER/NAME.out` beside the input `NAME` could be either. */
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
