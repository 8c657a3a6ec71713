// Finds what an interrupted run has done. Its checkpoint has a header, then a line as each file
// begins and ends. The lines of an unfinished output are their own count, so nothing can disagree
// with them after a crash.
import { createHash } from 'node:crypto'
import { createReadStream, existsSync, statSync } from 'node:fs'
import { truncate } from 'node:fs/promises'
import { relative } from 'node:path'
import { isRecord, sum } from '../../base/core/collections.js'
import { ServeError } from '../../base/core/errors.js'
import { writeAtomically } from '../../storage/state-folder.js'
import type { Endpoint } from '../client/endpoint.js'
import { counted, notify } from '../status-line.js'
import type { TransformFlags } from './command.js'
import type { InputFile } from './input-files.js'
import type { OutputFolder } from './output-folder.js'
import { type OutputPaths, readJsonLines, toJsonLines } from './output-paths.js'

/** Format 1 lacks `isCsv`. */
const format = 2

/** The size and the time are the input's, from when it was begun. */
export interface FileCheckpoint extends Pick<InputFile, 'name' | 'size' | 'modifiedMs' | 'isCsv'> {
  readonly finished?: { readonly records: number; readonly outputBytes: number }
}

/** The part of a file's output that need not be made again. */
interface KeptOutput {
  readonly checkpoint: FileCheckpoint
  readonly records: number
  readonly outputBytes: number
  readonly isFinished: boolean
}

type Outputs = Map<string, KeptOutput>

export interface Resumed {
  readonly outputs: Outputs
  readonly records: number
  readonly failed: number
  /** How many records the same command had sent, if every one of them failed. */
  readonly discardedFailures: number
}

/** Leaves a checkpoint of just what is kept. A crash at any point in this is harmless. */
export async function resume(
  output: OutputFolder,
  files: readonly InputFile[],
  { url, headers }: Endpoint,
  flags: TransformFlags,
): Promise<Resumed> {
  const { paths } = output
  // What decides the results, under the names that a message gives them. The origin may change,
  // since a server can come back at another address, and so may the key, which can expire.
  const settings: Record<string, unknown> = {
    // A query may hold a secret.
    URL: createHash('sha256').update(`${url.pathname}${url.search}`).digest('hex'),
    // So that the two can be moved together.
    '--input': relative(flags.output, flags.input),
    '--split': flags.split,
    '--content-type': headers['content-type'],
    'Accept header': headers.accept,
  }
  const stored = await readCheckpoint(paths)
  const changed = Object.keys(settings).filter((key) => settings[key] !== stored?.settings[key])
  const found: Outputs = new Map()
  for (const checkpoint of stored?.files.values() ?? []) {
    const kept = await inspectOutput(paths, checkpoint, stored?.settings['--split'] === 'line')
    if (kept) found.set(checkpoint.name, kept)
  }
  let [failures, writtenFailures] = [0, 0]
  for await (const failure of readJsonLines(paths.failures)) {
    failures++
    if (isWritten(failure, found)) writtenFailures++
  }

  // With no result to lose, a corrected command starts over without being told to.
  const hasResults = countRecords(found) > writtenFailures
  if (hasResults && changed.length > 0) {
    throw new ServeError(
      'CONFLICT',
      `${paths.folder} holds an unfinished run with another ${changed.join(' and ')}`,
      `Run that command again to finish it, or remove ${paths.state} to start over.`,
    )
  }
  if (hasResults && stored?.origin !== url.origin)
    notify(`The results so far are from ${stored?.origin}, and the rest from ${url.origin}.`)
  const outputs = withUnchangedInputs(hasResults ? files : [], found)
  const lines = [...outputs.values()].map(({ checkpoint }) => checkpoint)
  await writeAtomically(
    paths.checkpoint,
    toJsonLines([{ format, origin: url.origin, settings }, ...lines]),
  )
  for (const [name, { isFinished, outputBytes }] of outputs)
    if (!isFinished) await truncate(paths.unfinished(name), outputBytes)
  const failed = await output.keepFailures((failure) => isWritten(failure, outputs))
  const records = countRecords(outputs)
  if (records > 0) notify(`Resuming after ${counted(records, 'record')}.`)
  const discardedFailures = hasResults || changed.length > 0 ? 0 : failures
  return { outputs, records, failed, discardedFailures }
}

async function readCheckpoint({ checkpoint: path, state }: OutputPaths) {
  if (!existsSync(path)) return undefined
  let header: Record<string, unknown> | undefined
  const files = new Map<string, FileCheckpoint>()
  for await (const line of readJsonLines(path)) {
    if (header === undefined) header = line
    else if (isFileCheckpoint(line)) files.set(line.name, line)
  }
  const { format: found, origin, settings } = header ?? {}
  const isKnown = found === 1 || found === format
  if (isKnown && typeof origin === 'string' && isRecord(settings))
    return { origin, settings, files }
  const problem =
    typeof found === 'number' && !isKnown
      ? `has format ${found}, and this ortserve reads format ${format}`
      : 'is damaged'
  throw new ServeError('CONFLICT', `${path} ${problem}`, `To start over, remove ${state}.`)
}

function isFileCheckpoint(line: unknown): line is FileCheckpoint {
  if (!isRecord(line) || typeof line.name !== 'string') return false
  const { size, modifiedMs, finished } = line
  if (finished !== undefined && !isRecord(finished)) return false
  const counts = finished ? [finished.records, finished.outputBytes] : []
  return [size, modifiedMs, ...counts].every((value) => typeof value === 'number')
}

async function inspectOutput(
  paths: OutputPaths,
  checkpoint: FileCheckpoint,
  isSplit: boolean,
): Promise<KeptOutput | undefined> {
  const { name, finished, isCsv } = checkpoint
  // Until the new output has replaced it, the finished one is an earlier run's.
  if (!existsSync(paths.unfinished(name))) {
    const size = statSync(paths.finished(name), { throwIfNoEntry: false })?.size
    return finished && finished.outputBytes === size
      ? { checkpoint, ...finished, isFinished: true }
      : undefined
  }
  if (!isSplit) return undefined
  let [records, outputBytes, offset, isInQuotes] = [0, 0, 0, false]
  for await (const chunk of createReadStream(paths.unfinished(name)) as AsyncIterable<Buffer>) {
    for (let at = 0; at < chunk.length; at++) {
      // In the CSV that is written here, each quote opens or closes.
      if (chunk[at] === 0x22 && isCsv) isInQuotes = !isInQuotes
      if (chunk[at] !== 0x0a || isInQuotes) continue
      records++
      outputBytes = offset + at + 1
    }
    offset += chunk.length
  }
  return { checkpoint, records, outputBytes, isFinished: false }
}

function withUnchangedInputs(files: readonly InputFile[], found: Outputs): Outputs {
  const outputs: Outputs = new Map()
  for (const { name, size, modifiedMs, isCsv } of files) {
    const kept = found.get(name)
    if (kept === undefined) continue
    if (kept.checkpoint.size !== size || kept.checkpoint.modifiedMs !== modifiedMs)
      notify(`${name} has changed since the last run, so it starts over.`)
    else if (isCsv && !kept.checkpoint.isCsv && !kept.isFinished)
      notify(`The output of ${name} so far is not CSV, so it starts over.`)
    else outputs.set(name, kept)
  }
  return outputs
}

/** A failure is stored before its line of output, so the last few may be of records to send again. */
function isWritten(failure: Record<string, unknown>, outputs: Outputs): boolean {
  return Number(failure.record) <= (outputs.get(String(failure.file))?.records ?? 0)
}

function countRecords(outputs: Outputs): number {
  return sum([...outputs.values()].map(({ records }) => records))
}
