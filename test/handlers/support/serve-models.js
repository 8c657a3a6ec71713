import { serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'

function archives(handler, models) {
  const folders = Object.entries(models).map(([name, { yaml, ...model }]) =>
    modelFolder(name, { handler, yaml: `minWorkers: 1\nmaxWorkers: 1\n${yaml ?? ''}\n`, ...model }),
  )
  return Object.assign({}, ...folders)
}

/** Serves `{ name: { onnx, yaml, files } }` with a built-in handler and one worker each. */
export function serveModels(t, handler, models) {
  return serve(t, [...Object.keys(models), ...openApi], { files: archives(handler, models) })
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
  return expected.reduce((max, value, i) => Math.max(max, Math.abs(actual[i] - value)), 0)
}

export function checkClose(t, actual, expected, message, tolerance = 1e-6) {
  t.ok(largestDifference(actual, expected) <= tolerance, message, { actual, expected })
}

/** The labels of a response in the order sent, which parsing would lose for integers. */
export function labelsOf({ text }) {
  return [...text.matchAll(/("(?:[^"\\]|\\.)*")\s*:/g)].map(([, label]) => JSON.parse(label))
}

export function softmax(scores) {
  const total = scores.reduce((sum, score) => sum + Math.exp(score), 0)
  return scores.map((score) => Math.exp(score) / total)
}
