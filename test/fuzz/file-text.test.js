import assert from 'node:assert/strict'
import { basename, join } from 'node:path'
import fc from 'fast-check'
import t from 'tap'
import { expandGlob } from '../../dist/src/artifacts/archive/file-list.js'
import { readManifest, readWorkflowManifest } from '../../dist/src/artifacts/archive/manifest.js'
import { parseHubReference } from '../../dist/src/artifacts/sources/hub/hub-source.js'
import { parseSpec } from '../../dist/src/artifacts/spec/parse-spec.js'
import { parseModelsJson } from '../../dist/src/base/config/models-json.js'
import { parseProperties } from '../../dist/src/base/config/properties.js'
import { modelKeys } from '../../dist/src/base/core/model-settings.js'
import { redactUrl } from '../../dist/src/base/formats/messages.js'
import { isInside } from '../../dist/src/base/formats/paths.js'
import { tempFolder, writeFiles } from '../support/files.js'
import { anyJson, damagedText, fuzz } from './file-support.js'

const jsonWords = [...'{}[],:', 'null', '1e999', '../', '/', '\\u0000', '"__proto__"']

for (const [path, reader, code, section, fields, fileKey] of [
  [
    'MAR-INF',
    readManifest,
    'INVALID_MODEL',
    'model',
    { modelName: 'm', modelVersion: 1.5, handler: 'h:run' },
    'serializedFile',
  ],
  [
    'WAR-INF',
    readWorkflowManifest,
    'INVALID_WORKFLOW',
    'workflow',
    { workflowName: 'w', handler: 'h.js' },
    'specFile',
  ],
]) {
  t.test(`the manifest in ${path}`, (t) => {
    const folder = tempFolder(t)
    const inner = { ...fields, [fileKey]: 'a/b' }
    const whole = { runtime: 'python', ortserveFormat: 1, [section]: inner }
    const changed = (base) =>
      fc
        .tuple(fc.constantFrom(...Object.keys(base)), anyJson)
        .map(([key, value]) => ({ ...base, [key]: value }))
    const input = fc.oneof(
      damagedText([JSON.stringify(whole, null, 1)], jsonWords),
      changed(whole),
      changed(inner).map((it) => ({ [section]: it })),
    )
    async function read(content) {
      const manifest = await reader(writeFiles(folder, { [`${path}/MANIFEST.json`]: content }))
      assert.ok(isInside(folder, join(folder, manifest[fileKey] ?? 'none')))
    }
    return fuzz(t, { runs: 120, input, codes: [code], read })
  })
}

const specCodes = ['INVALID_WORKFLOW', 'INVALID_DAG']

t.test('workflow specs', (t) => {
  const spec = `shared: &s { timeout-ms: 5 }
models:
  batch-size: "4"
  m:
    <<: *s
    url: m.mar
dag:
  a: [m, f]
  m:
    - f
nodes:
  f: { when: m.x, otherwise: [*s, 2001-01-01, { k: [v] }] }
`
  const words = [
    ..."[]{},#|>'?%",
    ': ',
    '- ',
    '&s ',
    '*s ',
    '<<: ',
    '\n---\n',
    '\n  ',
    '\u00a0',
    'a',
  ]
  const tags = ['set', 'omap', 'pairs', 'binary', 'merge', 'int', 'timestamp'].map(
    (it) => `!!${it} `,
  )
  return fuzz(t, {
    runs: 400,
    input: damagedText([spec, `%YAML 1.1\n---\n${spec}`], [...words, ...tags]),
    codes: specCodes,
    async read(text) {
      const earlier = new Set()
      for (const { name, parents } of (await parseSpec(text, 'w.yaml')).nodes) {
        assert.ok(parents.every((parent) => earlier.has(parent)))
        earlier.add(name)
      }
    },
  })
})

t.test('conditions and paths', (t) => {
  const samples = ['a.x[0]["odd key"] >= 0.5', "a.b.label == 'cat'", 'not a.b.x', 'a.items']
  const words = [...".[]'=<!1e-", 'not ', 'a.b', '==', '\\"', 'null']
  return fuzz(t, {
    runs: 200,
    input: fc.tuple(fc.constantFrom('when', 'map'), damagedText(samples, words)),
    codes: specCodes,
    async read([key, text]) {
      const spec = { dag: { a: ['a.b', 'f'], 'a.b': ['f'] }, nodes: { f: { [key]: text } } }
      const { when, map } = (await parseSpec(JSON.stringify(spec), 'w.yaml')).nodes[2]
      assert.ok(['a', 'a.b'].includes((map ?? when.path).parent))
    },
  })
})

t.test('properties files', (t) => {
  const sample = '# note\na=1 # more\nb : "x # y"\nmodels={\\\n  "m": {}\\\n}\nc\\ d=\\u00e9\n'
  return fuzz(t, {
    runs: 400,
    input: damagedText([sample], [...'=:#!', '\\u', '\\\n', '\\ ']),
    codes: ['INVALID_CONFIG'],
    read(text) {
      for (const { value, origin } of parseProperties(text, 'c')) {
        assert.equal(value, value.trim())
        assert.match(origin, /^c:\d+$/)
      }
    },
  })
})

t.test('the models key', (t) => {
  const samples = ['{"m": {"1.0": {"batchSize": "4", "deviceIds": [0, 1],}}}', "{'m': {'1': {}}}"]
  const settings = fc.dictionary(fc.constantFrom(...Object.keys(modelKeys)), anyJson, {
    maxKeys: 2,
  })
  const deep = `{"m": {"1": {"deviceType": ${'['.repeat(20_000)}${']'.repeat(20_000)}}}}`
  return fuzz(t, {
    runs: 400,
    input: fc.oneof(
      damagedText([...samples, ...samples, deep], [...jsonWords, "'"]),
      settings.map((it) => JSON.stringify({ m: { 1: it } })),
    ),
    codes: ['INVALID_CONFIG'],
    read: (value) => parseModelsJson({ key: 'models', value, origin: 'c:1' }),
  })
})

t.test('globs', async (t) => {
  const names = ['a'.repeat(200), 'ab.json', 'ba.json', '[a].txt', 'a+(b)']
  const folder = tempFolder(t, Object.fromEntries(names.map((name) => [name, ''])))
  const samples = ['*.json', '[!a]?.*', '[a-c]*', `${'*a'.repeat(30)}*b`]
  await fuzz(t, {
    runs: 100,
    // With no slash, and behind a first sign, a pattern stays in the test's folder.
    input: damagedText(samples, [...'*?[]!^-(+$', '*a']).filter((it) => !it.includes('/')),
    codes: [],
    async read(pattern) {
      for (const path of await expandGlob(`${folder}/*${pattern}`)) {
        assert.ok(names.includes(basename(path)))
      }
    },
  })

  const simple = fc.stringMatching(/^[ab*?j]{1,6}$/)
  async function read(pattern) {
    const plain = new RegExp(`^${pattern.replaceAll('?', '.').replace(/\*+/g, '.*')}$`)
    const found = (await expandGlob(`${folder}/${pattern}`)).map((path) => basename(path))
    assert.deepEqual(found, names.filter((name) => plain.test(name)).sort())
  }
  await fuzz(t, { runs: 60, input: simple, codes: [], read })
})

t.test('hub references', (t) => {
  const samples = ['org/name', 'org/name@v1/onnx/model.onnx', 'org/name@refs/pr/1/model.onnx']
  return fuzz(t, {
    runs: 400,
    input: damagedText(samples, [...'/@?#%.', '..', '/../', '%2F', '%2e%2e', '%00', '.onnx']),
    codes: ['MODEL_NOT_FOUND'],
    read(text) {
      const { repo, revision, file = 'none' } = parseHubReference(`hf://${text}`)
      for (const part of [repo, revision, file]) {
        assert.ok(isInside('/cache', join('/cache', part)))
        assert.doesNotThrow(() => encodeURIComponent(part))
      }
    },
  })
})

t.test('redacted URLs', (t) => {
  const around = fc.stringMatching(/^[a-z@:%&=/?#!]{0,4}$/)
  const input = fc
    .tuple(around, around)
    // By the URL standard, an @ and then a slash make the rest of such a password the host.
    .filter(([password]) => !/@.*[/?#]/.test(password))
    .map(([password, query]) => `https://me:secret${password}secret@host/m.mar?k=${query}secret`)
  const read = (url) => assert.doesNotMatch(redactUrl(url), /secret/)
  return fuzz(t, { runs: 200, input, codes: [], read })
})
