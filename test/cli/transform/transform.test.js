// Against the real server. The faults that it would not produce are in transform-faults.test.js.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import t from 'tap'
import { serve } from '../../support/cli.js'
import { modelFolder, projectRoot, tempFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { jsonLines, workspace } from './support.js'

const key = 'a-key-for-these-tests'
const withKey = ['--header', `Authorization: Bearer ${key}`]
const shout = `export default {
  handle: (requests) =>
    requests.map(({ body }) => (body === 'boom' ? new Error('It went off') : body.toUpperCase())),
}`
const models = {
  'affine.onnx': affine(),
  ...modelFolder('shout', { handler: shout }),
}
const digits = join(projectRoot, 'model-store/digits')
const server = await serve(t, ['affine.onnx', 'shout', digits], {
  files: models,
  env: { TS_INFERENCE_KEYS: key },
})
const model = (name) => `${server.inference}/predictions/${name}`
const row = (n) => `{"instances": [[${n}, 0, 0, 0]]}`
const response = (n) => ({ predictions: [[2 * n + 1, 1, 1, 1]] })

t.test('each file of a folder is a request, and subfolders are mirrored', async (t) => {
  const image = readFileSync(join(digits, 'sample.png'))
  const { run, outputs } = workspace(t, {
    'a.png': image,
    'deep/er/b': image,
    'deep/torn.png': image.subarray(0, 20),
    'deep/.DS_Store': 'hidden',
    'huge.png': Buffer.alloc(30_000_000),
  })
  const { code, stderr } = await run(model('digits'), ...withKey)
  t.equal(code, 1)
  t.match(stderr, /^error: 2 of 4 files failed; see out.failed-records\.jsonl\. [^\n]+\n$/)
  const { 'failed-records.jsonl': report, ...answers } = outputs()
  t.strictSame(Object.keys(answers), ['a.png.out', 'deep/er/b.out'])
  for (const text of Object.values(answers)) t.ok(JSON.parse(text)['3'] > 0.9)
  t.match(jsonLines(report), [
    { file: 'deep/torn.png', status: 400 },
    { file: 'huge.png', status: 413 },
  ])
})

t.test('a failed record keeps its line, and is in the report', async (t) => {
  const { run, outputs } = workspace(t, {
    'rows.jsonl': [row(0), '', row(1), '{"instances": [[1]]}', row(3), ''].join('\n'),
  })
  const { code, stderr } = await run(model('affine'), '--split', 'line', ...withKey)
  t.equal(code, 1)
  t.match(stderr, /^error: 1 of 4 records failed; .*rows\.jsonl, line 4: 400 [^\n]+\n$/)
  const { 'rows.jsonl.out': output, 'failed-records.jsonl': report } = outputs()
  t.match(jsonLines(output), [
    response(0),
    response(1),
    { status: 400, error: /shape/ },
    response(3),
  ])
  t.match(jsonLines(report), [{ file: 'rows.jsonl', record: 3, line: 4, status: 400 }])
})

t.test("a handler's error fails its record, although it is a 503", async (t) => {
  const { run, outputs } = workspace(t, { 'words.txt': 'boom\ncafé\n' })
  t.equal((await run(model('shout'), '--split', 'Line', ...withKey)).code, 1)
  const error = '{"error":"Prediction failed: It went off","status":503}'
  t.equal(outputs()['words.txt.out'], `${error}\nCAFÉ\n`)
})

t.test('files are read as editors and spreadsheets save them', async (t) => {
  const utf16 = Buffer.from('\ufeffcafé\r\n😀 two\r\n', 'utf16le')
  const forms = {
    'plain.txt': 'café\n😀 two\n',
    'no-final-newline.txt': 'café\n😀 two',
    'windows.TXT': '\ufeffcafé\r\n😀 two\r\n',
    'mac.txt': 'café\r😀 two\r',
    'blanks.txt': '\n \t\ncafé\n\r\n\n😀 two\n\n',
    'joined.txt': '\ufeffcafé\n\ufeff😀 two\n',
    'utf-16le.txt': utf16,
    'utf-16be.txt': Buffer.from(utf16).swap16(),
    'packed.txt.gz': gzipSync('café\n😀 two\n'),
  }
  const { run, outputs } = workspace(t, { ...forms, 'empty.txt': '' })
  const { code, stdout, stderr } = await run(model('shout'), '--split', 'line', ...withKey)
  t.strictSame([code, stdout, stderr], [0, 'Transformed 18 records in 10 files into out\n', ''])
  const expected = Object.keys(forms).map((name) => [`${name}.out`, 'CAFÉ\n😀 TWO\n'])
  t.strictSame(outputs(), { ...Object.fromEntries(expected), 'empty.txt.out': '' })
})

t.test('a wrong key or model stops the run, and the mended command passes', async (t) => {
  const rows = Array.from({ length: 200 }, (_, n) => n)
  const { run, outputs } = workspace(t, { 'rows.jsonl': rows.map(row).join('\n') })
  const noKey = await run(model('affine'), '--split', 'line')
  t.equal(noKey.code, 1)
  t.match(
    noKey.stderr,
    /^error: \S+affine returned 400 .*Authorization: Bearer KEY"\. \[CALL_FAILED]\n$/,
  )
  const noModel = await run(model('afine'), '--split', 'line', ...withKey)
  t.equal(noModel.code, 1)
  t.match(noModel.stderr, /^error: \S+afine returned 404 Model not found: afine.*\n$/)
  t.strictSame(outputs(), {})

  const keys = tempFolder(t, { headers: `Authorization: Bearer ${key}\r\n` })
  const fixed = await run(model('affine'), '--split', 'line', '-H', `@${keys}/headers`)
  t.equal(fixed.code, 0)
  t.strictSame(jsonLines(outputs()['rows.jsonl.out']), rows.map(response))
})

t.test('a usage error exits with 2 and one line', async (t) => {
  const { run } = workspace(t, { a: '1' })
  const url = model('affine')
  const cases = [
    [['affine'], /"affine" is not an http\(s\) URL/],
    [[url, '--split', 'recordio'], /line or none/],
    [[url, '--concurrency', '0'], /from 1 to/],
    [[url, '--input', 'missing'], /missing does not exist/],
    [[url, '--output', 'in'], /the same folder/],
    [[url, '--header', 'a-secret'], /^error: A header is not valid(?!.*secret)/],
  ]
  await Promise.all(
    cases.map(async ([args, message]) => {
      const { code, stderr } = await run(...args)
      t.match(
        { code, stderr, lines: stderr.split('\n').length },
        { code: 2, stderr: message, lines: 2 },
      )
    }),
  )
})

t.test('the size of a group does not change how /invocations reads a line', async (t) => {
  const url = `${server.inference}/invocations?model_name=affine`
  for (const size of ['1', '2']) {
    const { run, outputs } = workspace(t, { 'rows.jsonl': '[0,0,0,0]\n{"features":[1,0,0,0]}\n' })
    await run(url, '--split', 'line', '--records-per-request', size, ...withKey)
    t.strictSame(jsonLines(outputs()['rows.jsonl.out']), [response(0), response(1)])
  }
})
