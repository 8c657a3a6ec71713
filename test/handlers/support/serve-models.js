import { anyPorts, runCli, serve } from '../../support/cli.js'
import { modelFolder, tempFolder } from '../../support/files.js'

function archives(handler, models) {
  const folders = Object.entries(models).map(([name, { yaml, ...model }]) =>
    modelFolder(name, { handler, yaml: `minWorkers: 1\nmaxWorkers: 1\n${yaml ?? ''}\n`, ...model }),
  )
  return Object.assign({}, ...folders)
}

/** Serves `{ name: { onnx, yaml, files } }` with a built-in handler and one worker each. */
export function serveModels(t, handler, models) {
  return serve(t, Object.keys(models), { files: archives(handler, models) })
}

/** Checks that each `[model, pattern]` fails to load, with a message that matches. */
export async function checkRefusals(t, handler, cases) {
  for (const [model, pattern] of cases) {
    const cwd = tempFolder(t, archives(handler, { model }))
    const { code, stderr } = await runCli(['serve', 'model', ...anyPorts], { cwd })
    t.equal(code, 1)
    t.match(stderr, pattern)
  }
}

/** Holds requests back until `size` of them can run together. */
export function batchOf(size) {
  return `batchSize: ${size}\nmaxBatchDelay: 600000`
}

export function form(parts) {
  const body = new FormData()
  for (const [name, part] of Object.entries(parts)) body.append(name, part)
  return body
}

export function typed(contentType) {
  return { headers: { 'content-type': contentType } }
}

/** How `curl -d` and `curl --data-binary` label any body. */
export const asCurl = typed('application/x-www-form-urlencoded')

export function largestDifference(actual, expected) {
  if (actual?.length !== expected.length) return Infinity
  return expected.reduce((most, value, i) => Math.max(most, Math.abs(actual[i] - value)), 0)
}

export function checkClose(t, actual, expected, message, tolerance = 1e-6) {
  t.ok(largestDifference(actual, expected) <= tolerance, message, { actual, expected })
}

/** The labels of an answer in the order sent, which parsing would lose for integers. */
export function labelsOf({ text }) {
  return [...text.matchAll(/("(?:[^"\\]|\\.)*")\s*:/g)].map(([, label]) => JSON.parse(label))
}

export function softmax(scores) {
  const total = scores.reduce((sum, score) => sum + Math.exp(score), 0)
  return scores.map((score) => Math.exp(score) / total)
}
