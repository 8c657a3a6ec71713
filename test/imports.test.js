import { readdirSync, readFileSync } from 'node:fs'
import { join, posix, sep } from 'node:path'
import t from 'tap'
import ts from 'typescript'
import { projectRoot } from './support/files.js'

/** What each part of src/ may import besides `core`. A part may name only parts above it. */
const mayImport = {
  core: [],
  console: [],
  formats: [],
  onnx: [],
  system: [],
  wire: ['formats'],
  registry: [],
  measure: [],
  scheduling: [],
  scaling: ['formats'],
  telemetry: ['formats'],
  config: ['formats'],
  state: ['config', 'formats', 'system'],
  access: ['config', 'formats', 'state'],
  jobs: ['formats', 'state'],
  cluster: ['formats', 'jobs', 'state'],
  traffic: ['config', 'measure', 'registry'],
  workflows: ['formats', 'scheduling', 'wire'],
  spec: ['config', 'formats', 'system'],
  archive: ['formats', 'onnx', 'spec'],
  sources: ['archive', 'formats', 'onnx'],
  runtime: ['formats', 'onnx', 'wire'],
  workers: ['system', 'wire'],
  models: ['formats', 'onnx', 'scaling', 'scheduling', 'system', 'wire', 'workers'],
  service: ['config', 'formats', 'measure', 'registry', 'state', 'traffic', 'workflows'],
  deploy: [
    'archive',
    'config',
    'formats',
    'measure',
    'models',
    'onnx',
    'registry',
    'service',
    'sources',
    'state',
    'system',
    'traffic',
    'workers',
  ],
  client: ['archive', 'deploy', 'formats', 'measure', 'state'],
  api: ['access', 'config', 'deploy', 'formats', 'jobs', 'service', 'system', 'traffic'],
  parts: [
    'cluster',
    'config',
    'deploy',
    'formats',
    'jobs',
    'models',
    'registry',
    'scaling',
    'service',
    'sources',
    'state',
    'system',
    'telemetry',
    'traffic',
  ],
  doctor: [
    'access',
    'cluster',
    'config',
    'formats',
    'models',
    'parts',
    'service',
    'sources',
    'state',
    'system',
    'telemetry',
    'wire',
    'workers',
  ],
  app: [
    'cluster',
    'access',
    'api',
    'config',
    'formats',
    'models',
    'parts',
    'service',
    'state',
    'system',
    'telemetry',
  ],
  index: ['app', 'config'],
  cli: ['access', 'app', 'archive', 'client', 'config', 'doctor', 'formats', 'sources', 'system'],
}

/** Libraries that only one part may know. */
const owners = {
  'onnxruntime-node': 'runtime',
  piscina: 'workers',
  fastify: 'api',
  '@grpc': 'api',
  lmdb: 'state',
  pg: 'cluster',
  zod: 'formats',
  '@aws-sdk': 'sources',
}

/** The types that a user's handler sees, which a built-in one may import besides `formats`. */
const publicTypes = ['src/core/handler.js', 'src/core/logger.js', 'src/core/tensor.js']
const generatorTypes = 'src/core/generation.js'

function partOf(path) {
  const [top, name] = path.split('/')
  return top === 'src' ? name.replace(/\.[jt]s$/, '') : top
}

/** Every import, re-export, `import()` and `require()` of a literal name in a file. */
function importsOf(file, text) {
  const found = []
  const add = (literal, isTypeOnly) => {
    if (literal && ts.isStringLiteralLike(literal)) found.push({ name: literal.text, isTypeOnly })
  }
  const visit = (node) => {
    if (ts.isImportDeclaration(node)) add(node.moduleSpecifier, node.importClause?.isTypeOnly)
    else if (ts.isExportDeclaration(node)) add(node.moduleSpecifier, node.isTypeOnly)
    else if (ts.isImportTypeNode(node)) add(node.argument.literal, true)
    else if (ts.isCallExpression(node) && /^(import|require)$/.test(node.expression.getText())) {
      add(node.arguments[0], false)
    }
    ts.forEachChild(node, visit)
  }
  visit(ts.createSourceFile(file, text, ts.ScriptTarget.Latest, true))
  return found
}

function isAllowed(file, { name, isTypeOnly }) {
  const from = partOf(file)
  if (name.endsWith('/package.json')) return true
  if (!name.startsWith('.')) return from !== 'core' && (owners[name.split('/')[0]] ?? from) === from
  const target = posix.join(posix.dirname(file), name)
  const to = partOf(target)
  if (to === from) return true
  if (from === 'handlers') {
    if (to === 'formats' || target === 'src/core/records.js') return true
    return isTypeOnly && [...publicTypes, generatorTypes].includes(target)
  }
  return to === 'core' || mayImport[from]?.includes(to)
}

function wrongImports(file, text) {
  const wrong = importsOf(file, text).filter((found) => !isAllowed(file, found))
  return wrong.map(({ name }) => `${file} imports ${name}`)
}

function sourceFiles(folder) {
  return readdirSync(join(projectRoot, folder), { recursive: true })
    .filter((path) => /\.[cm]?[jt]sx?$/.test(path))
    .map((path) => posix.join(folder, ...path.split(sep)))
}

t.test('the table has every part of src/, and points one way', async (t) => {
  const parts = Object.keys(mayImport)
  t.same([...new Set(sourceFiles('src').map(partOf))].sort(), parts.toSorted())
  for (const [position, part] of parts.entries()) {
    const above = parts.slice(0, position).filter((other) => other !== 'runtime')
    const misplaced = mayImport[part].filter((other) => !above.includes(other))
    t.same(misplaced, [], `${part} names only parts above it, and never runtime`)
  }
})

t.test('every import follows the table', async (t) => {
  const wrong = ['src', 'handlers']
    .flatMap(sourceFiles)
    .flatMap((file) => wrongImports(file, readFileSync(join(projectRoot, file), 'utf8')))
  t.same(wrong, [])
})

t.test('the check catches each kind of wrong import', async (t) => {
  const cases = [
    ['src/core/a.ts', "import 'node:fs'"],
    ['src/models/a.ts', "await import('../runtime/session.js')"],
    ['src/models/a.ts', "export * from '../api/ports.js'"],
    ['src/wire/a.ts', "type Pool = import('piscina').Piscina"],
    ['src/cli/a.ts', "require('onnxruntime-node')"],
    ['src/runtime/a.ts', "import '../../handlers/tensor.js'"],
    ['handlers/a.ts', "import { type Tensor } from '../src/core/tensor.js'"],
    ['handlers/a.ts', "import type { Failure } from '../src/core/errors.js'"],
  ]
  for (const [file, text] of cases) t.equal(wrongImports(file, text).length, 1, `${file}: ${text}`)
})
