import { createHash } from 'node:crypto'
import { createReadStream, createWriteStream, existsSync, statSync } from 'node:fs'
import { rename, rm, truncate } from 'node:fs/promises'
import { relative } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { explain, ServeError } from '../../../base/core/errors.js'
import { sum } from '../../../base/core/numbers.js'
import { resolveLinks } from '../../../base/system/files.js'
import { Endpoint, type Headers } from '../endpoint.js'
import { commitInOrder, type Step } from './in-order.js'
import { type InputFile, listInputFiles, withoutOutputs } from './input-files.js'
import { lockOutput, noteFailed, OutputFolder } from './output-folder.js'
import { OutputOrigins, OutputPaths } from './output-paths.js'
import { counted, ProgressBar } from './progress-bar.js'
import {
  type FileProgress,
  type RunIdentity,
  readJsonLines,
  readProgress,
  toJsonLine,
  writeProgress,
} from './progress-file.js'
import { askExecutionParameters, chooseGrouping, givesCsv } from './record-groups.js'
import { Sender } from './sender.js'
import { SplitFile } from './split-file.js'
import { Tally } from './tally.js'
import { sendWholeFile } from './whole-file.js'

export interface TransformRequest {
  readonly url: URL
  readonly headers: Headers
  readonly input: string
  readonly output: string
  readonly split: 'none' | 'line'
  readonly retries: number
  readonly concurrency?: number | undefined
  readonly recordsPerRequest?: number | undefined
}

const usualConcurrency = 4

/** Resolves with a summary. Rejects if it stopped early, or if any record failed. */
export async function transform(request: TransformRequest, signal: AbortSignal): Promise<string> {
  const bar = new ProgressBar(process.stderr)
  const listed = await listInputFiles(request.input, request.output)
  const files = (await withoutOutputs(listed, request.input, bar.tell)).map((file) => ({
    ...file,
    isCsv: request.split === 'line' && givesCsv(file.name, request.headers),
  }))
  const paths = new OutputPaths(request.output)
  await requireInputsSafe(files, paths.folder)
  const lock = await lockOutput(paths, bar.tell)
  let tally: Tally
  try {
    tally = await sendFiles(request, files, paths, bar, signal)
    await writeReport(files, paths)
    await rm(paths.progress)
  } finally {
    bar.stop()
    await lock.release()
    if (!existsSync(paths.progress)) await rm(paths.state, { recursive: true, force: true })
  }

  const isSplit = request.split === 'line'
  const all = counted(tally.records, isSplit ? 'record' : 'file')
  if (tally.failed > 0) {
    const message = `${tally.failed.toLocaleString('en')} of ${all} failed; see ${paths.report}`
    throw new ServeError('BAD_REQUEST', message, tally.describeLastFailure() || undefined)
  }
  return `Transformed ${all}${isSplit ? ` in ${counted(files.length, 'file')}` : ''} into ${paths.folder}`
}

async function requireInputsSafe(files: readonly InputFile[], folder: string): Promise<void> {
  if (!existsSync(folder)) return
  const real = new OutputPaths(await resolveLinks(folder))
  const inputs = new Set(files.map(({ realPath }) => realPath))
  const written = files.flatMap(({ name }) => [real.finished(name), real.unfinished(name)])
  const input = [real.report, ...written].find((path) => inputs.has(path))
  if (input === undefined) return
  throw new ServeError('USAGE', `The run would replace its input ${input}. Name another --output.`)
}

/** What it says of the folder's other outputs stays. A run that dies here writes it again. */
async function writeReport(files: readonly InputFile[], paths: OutputPaths): Promise<void> {
  const names = new Set<unknown>(files.map(({ name }) => name))
  const draft = `${paths.failures}.draft`
  await pipeline(async function* () {
    for await (const failure of readJsonLines(paths.report))
      if (!names.has(failure.file)) yield toJsonLine(failure)
    yield* createReadStream(paths.failures)
  }, createWriteStream(draft))
  await (statSync(draft).size > 0 ? rename(draft, paths.report) : rm(paths.report, { force: true }))
}

async function sendFiles(
  request: TransformRequest,
  files: readonly InputFile[],
  paths: OutputPaths,
  bar: ProgressBar,
  signal: AbortSignal,
): Promise<Tally> {
  const origins = await OutputOrigins.open(paths, files)
  const resumed = await resume(paths, files, identify(request), bar.tell)
  if (resumed.records > 0) bar.tell(`Resuming after ${counted(resumed.records, 'record')}.`)
  const tally = new Tally(resumed)
  const output = new OutputFolder(paths, origins, resumed.failedRecords, bar.tell)
  const endpoint = new Endpoint(request.url, request.headers)
  signal.addEventListener('abort', () => void endpoint.close())

  const offered = await askExecutionParameters(endpoint)
  const concurrency = request.concurrency ?? offered.concurrency ?? usualConcurrency
  const sender = new Sender(endpoint, concurrency, request.retries, bar.tell)
  signal.addEventListener('abort', () => sender.stop(signal.reason))
  const parts = { sender, output, tally, signal, contentType: request.headers['content-type'] }
  const wishes = { ...offered, recordsPerRequest: request.recordsPerRequest }

  // One stream of steps, so that requests overlap across files as well as within them.
  async function* steps(): AsyncGenerator<Step> {
    for (const file of files) {
      signal.throwIfAborted()
      const kept = resumed.kept.get(file.name)
      if (kept?.isFinished) {
        output.keep(file)
        tally.skip(file.size)
      } else if (request.split === 'none') yield { weight: 0, ready: sendWholeFile(file, parts) }
      else {
        const grouping = chooseGrouping(file, parts.contentType, wishes)
        yield* new SplitFile(file, grouping, kept?.records ?? 0, parts).steps()
      }
    }
  }

  try {
    bar.start(tally, sum(files.map(({ size }) => size)))
    await commitInOrder(steps(), concurrency)
    return tally
  } catch (error) {
    sender.stop(error)
    const cause = signal.aborted ? 'Interrupted.' : explain(error)
    const advice = `Run the command again to resume after ${counted(tally.records, 'record')}.`
    throw new ServeError(
      signal.aborted ? 'CANCELLED' : 'CALL_FAILED',
      cause,
      tally.records > tally.failed ? advice : undefined,
    )
  } finally {
    await endpoint.close()
    output.close()
  }
}

/** What decides the answers. A key is not among it, since one may expire during a run. */
function identify({ url, headers, input, output, split }: TransformRequest): RunIdentity {
  return {
    origin: url.origin,
    settings: {
      // A query may hold a secret.
      URL: createHash('sha256').update(`${url.pathname}${url.search}`).digest('hex'),
      // So that the two can be moved together.
      '--input': relative(output, input),
      '--split': split,
      '--content-type': headers['content-type'],
      'Accept header': headers.accept,
    },
  }
}

// Finds what an interrupted run has done. The lines of an unfinished output are its own record of
// that, so there is no count that could disagree with them after a crash.

/** The part of a file that need not be sent again. */
export interface Kept {
  readonly progress: FileProgress
  readonly records: number
  readonly outputBytes: number
  readonly isFinished: boolean
}

export interface Resumed {
  readonly kept: ReadonlyMap<string, Kept>
  readonly records: number
  /** The numbers of those that failed, by file. */
  readonly failedRecords: Map<string, number[]>
  /** How many records the same command had tried, if every one of them failed. */
  readonly failedInVain: number
}

/** Leaves the stored progress true of just what is kept. A crash at any point in this is harmless. */
async function resume(
  paths: OutputPaths,
  files: readonly InputFile[],
  identity: RunIdentity,
  tell: (notice: string) => void,
): Promise<Resumed> {
  const stored = await readProgress(paths.progress)
  const found = new Map<string, Kept>()
  for (const progress of stored?.files.values() ?? []) {
    const output = await inspectOutput(paths, progress, stored?.settings['--split'] === 'line')
    if (output) found.set(progress.name, output)
  }
  const failures = { all: 0, written: 0 }
  for await (const failure of readJsonLines(paths.failures)) {
    failures.all++
    if (isWritten(failure, found)) failures.written++
  }
  const changed = Object.keys(identity.settings).filter(
    (name) => identity.settings[name] !== stored?.settings[name],
  )

  // With no answer to lose, a mended command starts over without being told to.
  const hasAnswers = countRecords(found) > failures.written
  if (hasAnswers && changed.length > 0) {
    throw new ServeError(
      'CONFLICT',
      `${paths.folder} holds an unfinished run with another ${changed.join(' and ')}`,
      `Run that command again to finish it, or remove ${paths.state} to start over.`,
    )
  }
  if (hasAnswers && stored?.origin !== identity.origin) {
    tell(`The answers so far are from ${stored?.origin}, and the rest from ${identity.origin}.`)
  }
  const kept = hasAnswers ? unchanged(files, found, tell) : new Map<string, Kept>()
  const progress = new Map([...kept].map(([name, { progress }]) => [name, progress]))
  await writeProgress(paths.progress, { ...identity, files: progress })
  for (const [name, { isFinished, outputBytes }] of kept) {
    if (!isFinished) await truncate(paths.unfinished(name), outputBytes)
  }
  return {
    kept,
    records: countRecords(kept),
    failedRecords: await keepFailures(paths, kept),
    failedInVain: hasAnswers || changed.length > 0 ? 0 : failures.all,
  }
}

function unchanged(
  files: readonly InputFile[],
  found: ReadonlyMap<string, Kept>,
  tell: (notice: string) => void,
): Map<string, Kept> {
  const kept = new Map<string, Kept>()
  for (const { name, size, modifiedMs, isCsv } of files) {
    const output = found.get(name)
    if (output === undefined) continue
    const { progress } = output
    if (progress.size !== size || progress.modifiedMs !== modifiedMs)
      tell(`${name} has changed since the last run, so it starts over.`)
    else if (isCsv && !progress.isCsv && !output.isFinished)
      tell(`The output of ${name} so far is not CSV, so it starts over.`)
    else kept.set(name, output)
  }
  return kept
}

async function inspectOutput(
  paths: OutputPaths,
  progress: FileProgress,
  isSplit: boolean,
): Promise<Kept | undefined> {
  const { name, finished } = progress
  const size = statSync(paths.finished(name), { throwIfNoEntry: false })?.size
  // While the new output has not taken its place, the finished one is an earlier run's.
  const isUnderWay = existsSync(paths.unfinished(name))
  if (!isUnderWay && finished && finished.outputBytes === size)
    return { progress, ...finished, isFinished: true }
  if (!isSplit || !isUnderWay) return undefined

  let [records, outputBytes, offset, isInQuotes] = [0, 0, 0, false]
  for await (const chunk of createReadStream(paths.unfinished(name)) as AsyncIterable<Buffer>) {
    for (let at = 0; at < chunk.length; at++) {
      // In the CSV that is written here, each quote opens or closes.
      if (chunk[at] === 0x22 && progress.isCsv) isInQuotes = !isInQuotes
      if (chunk[at] !== 0x0a || isInQuotes) continue
      records++
      outputBytes = offset + at + 1
    }
    offset += chunk.length
  }
  return { progress, records, outputBytes, isFinished: false }
}

/** A failure is stored before its line of output, so the last few may be of records to send again. */
function isWritten(failure: Record<string, unknown>, kept: ReadonlyMap<string, Kept>): boolean {
  return Number(failure.record) <= (kept.get(String(failure.file))?.records ?? 0)
}

async function keepFailures(
  paths: OutputPaths,
  kept: ReadonlyMap<string, Kept>,
): Promise<Map<string, number[]>> {
  const failed = new Map<string, number[]>()
  const draft = `${paths.failures}.draft`
  await pipeline(async function* () {
    for await (const failure of readJsonLines(paths.failures)) {
      if (!isWritten(failure, kept)) continue
      noteFailed(failed, String(failure.file), failure.record)
      yield toJsonLine(failure)
    }
  }, createWriteStream(draft))
  await rename(draft, paths.failures)
  return failed
}

function countRecords(kept: ReadonlyMap<string, Kept>): number {
  return sum([...kept.values()].map(({ records }) => records))
}
