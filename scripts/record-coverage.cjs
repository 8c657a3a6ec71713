// Preloaded into every process and thread of `npm test -- --coverage`. NODE_V8_COVERAGE would write
// megabytes about Node and the packages from each of them, and nothing from one that is killed.
const { appendFileSync } = require('node:fs')
const { Session } = require('node:inspector')
const { join } = require('node:path')
const { pathToFileURL } = require('node:url')
const { isMainThread, threadId } = require('node:worker_threads')

const file = join(process.env.TEST_COVERAGE_DIR ?? '', `${process.pid}-${threadId}`)
const dist = pathToFileURL(join(__dirname, '../dist/')).href
/** The server ends its workers without notice, so they save often. */
const workerIntervalMs = 100
const serverIntervalMs = 5000

const session = new Session()
session.connect()
session.post('Profiler.enable')
session.post('Profiler.startPreciseCoverage', { callCount: false, detailed: true })

/**
 * Appends what has run since the last call, as a line for each script: its path in `dist/`, then
 * for each function its nested ranges, as `start,end,count,start,end,count...`.
 */
function save() {
  session.post('Profiler.takePreciseCoverage', (_, { result }) => {
    const lines = result
      .filter(({ url }) => url.startsWith(dist))
      .map(({ url, functions }) => {
        const ranges = functions.map(({ ranges }) =>
          ranges.flatMap(({ startOffset, endOffset, count }) => [startOffset, endOffset, count]),
        )
        return `${url.slice(dist.length)} ${ranges.join(' ')}\n`
      })
    try {
      if (lines.length > 0) appendFileSync(file, lines.join(''))
    } catch {
      // Some tests forbid their server to write.
    }
  })
}

let savedAtActiveMs = Number.NEGATIVE_INFINITY
function saveUnlessIdle() {
  if (performance.eventLoopUtilization().active - savedAtActiveMs > 0.3) save()
  savedAtActiveMs = performance.eventLoopUtilization().active
}

const isWorker = !isMainThread || process.argv[1]?.endsWith('process-entry.js')
setInterval(saveUnlessIdle, isWorker ? workerIntervalMs : serverIntervalMs).unref()
process.on('exit', save)
// A test that is over sends this in place of SIGKILL.
process.on('SIGUSR2', () => {
  save()
  setTimeout(() => process.kill(process.pid, 'SIGKILL'), workerIntervalMs + 20)
})
