import { createHash } from 'node:crypto'
import { createReadStream, createWriteStream, existsSync, statSync } from 'node:fs'
import { rename, rm } from 'node:fs/promises'
import { relative } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { resolveLinks } from '../../archive/paths.js'
import { explain, ServeError } from '../../core/errors.js'
import { Endpoint, type Headers } from '../endpoint.js'
import { describeFault, type Fault } from '../faults.js'
import { withoutOutputs } from './earlier-outputs.js'
import { askExecutionParameters } from './execution-parameters.js'
import { commitInOrder, type Step } from './in-order.js'
import { type InputFile, listInputFiles } from './input-files.js'
import { OutputFolder } from './output-folder.js'
import { lockOutput } from './output-lock.js'
import { OutputOrigins } from './output-origins.js'
import { OutputPaths } from './output-paths.js'
import { counted, ProgressBar } from './progress-bar.js'
import { type RunIdentity, readJsonLines, toJsonLine } from './progress-file.js'
import { chooseGrouping, givesCsv } from './record-groups.js'
import { resume } from './resume.js'
import { Sender } from './sender.js'
import { SplitFile } from './split-file.js'
import { Tally } from './tally.js'
import { wholeFileStep } from './whole-file.js'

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
const waitNoticeGapMs = 30_000

/** Resolves with a summary. Rejects if it stopped early, or if any record failed. */
export async function transform(request: TransformRequest, signal: AbortSignal): Promise<string> {
  const bar = new ProgressBar(process.stderr)
  const tell = (notice: string): void => bar.tell(notice)
  const listed = await listInputFiles(request.input, request.output)
  const files = (await withoutOutputs(listed, request.input, tell)).map((file) => ({
    ...file,
    isCsv: request.split === 'line' && givesCsv(file.name, request.headers),
  }))
  const paths = new OutputPaths(request.output)
  await requireInputsSafe(files, paths)
  const lock = await lockOutput(paths, tell)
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

async function requireInputsSafe(
  files: readonly InputFile[],
  { folder }: OutputPaths,
): Promise<void> {
  if (!existsSync(folder)) return
  const real = new OutputPaths(await resolveLinks(folder))
  const inputs = new Set(files.map(({ realPath }) => realPath))
  const written = files.flatMap(({ name }) => [real.finished(name), real.unfinished(name)])
  const input = [real.report, ...written].find((path) => inputs.has(path))
  if (input !== undefined)
    throw new ServeError(
      'USAGE',
      `The run would replace its input ${input}. Name another --output.`,
    )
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
  const tell = (notice: string): void => bar.tell(notice)
  const origins = await OutputOrigins.open(paths, files)
  const resumed = await resume(paths, files, identify(request), tell)
  if (resumed.records > 0) bar.tell(`Resuming after ${counted(resumed.records, 'record')}.`)
  const tally = new Tally(resumed)
  const output = new OutputFolder(paths, origins, resumed.failedRecords, tell)
  const endpoint = new Endpoint(request.url, request.headers)
  signal.addEventListener('abort', () => void endpoint.close())

  const offered = await askExecutionParameters(endpoint)
  const concurrency = request.concurrency ?? offered.concurrency ?? usualConcurrency
  const { retries, recordsPerRequest } = request
  const sender = new Sender(endpoint, { concurrency, retries, onLongWait: waitNotices(bar) })
  signal.addEventListener('abort', () => sender.stop(signal.reason))
  const parts = { sender, output, tally, signal, contentType: request.headers['content-type'] }
  const wishes = { ...offered, recordsPerRequest }

  // One stream of steps, so that requests overlap across files as well as within them.
  async function* steps(): AsyncGenerator<Step> {
    for (const file of files) {
      signal.throwIfAborted()
      const kept = resumed.kept.get(file.name)
      if (kept?.isFinished) {
        output.keep(file)
        tally.skip(file.size)
      } else if (request.split === 'none') yield wholeFileStep(file, parts)
      else {
        const grouping = chooseGrouping(file, parts.contentType, wishes)
        yield* new SplitFile(file, grouping, kept?.records ?? 0, parts).steps()
      }
    }
  }

  try {
    const totalBytes = files.reduce((sum, { size }) => sum + size, 0)
    bar.start(tally, totalBytes)
    await commitInOrder(steps(), concurrency)
    return tally
  } catch (error) {
    sender.stop(error)
    const cause = signal.aborted ? 'Interrupted.' : explain(error)
    const advice = `Run the command again to resume after ${counted(tally.records, 'record')}.`
    throw new ServeError('UNAVAILABLE', cause, tally.records > tally.failed ? advice : undefined)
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

function waitNotices(bar: ProgressBar): (fault: Fault) => void {
  let nextMs = 0
  return (fault) => {
    if (performance.now() < nextMs) return
    nextMs = performance.now() + waitNoticeGapMs
    bar.tell(`Waiting to try again: ${describeFault(fault)}`)
  }
}
