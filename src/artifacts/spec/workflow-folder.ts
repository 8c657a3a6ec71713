// Checks a workflow's files: its spec, and that its handler has each function that the spec names.
import { createHash } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { basename } from 'node:path'
import type { Plugin } from 'esbuild'
import { ServeError } from '../../base/core/errors.js'
import { isHandlerFile, scriptExtensions } from '../../base/core/model-package.js'
import type { NodeSpec } from '../../base/core/workflow-package.js'
import { didYouMean } from '../../base/formats/messages.js'
import { decodeSource, decodeText } from '../../base/formats/text-file.js'
import { yamlLimits, yamlTooLarge } from '../../base/formats/yaml.js'
import { describeBuildFailure, entryOptions, withEsbuild } from '../../base/system/esbuild.js'
import { explainUnreadable, findNamed } from '../../base/system/files.js'
import { requireNamedFile, type WorkflowManifest } from '../archive/manifest.js'
import { type ParsedSpec, parseSpec } from './parse-spec.js'
import { notYaml, problemAt } from './spec-errors.js'

/** Every check that needs no model. Loading and archiving both come here. */
export async function checkWorkflow(
  folder: string,
  { specFile, handler }: Omit<WorkflowManifest, 'workflowName'>,
) {
  const path = await requireNamedFile('workflow', folder, 'specFile', specFile)
  const problem = await explainUnreadable(path, yamlLimits.bytes, `The file ${yamlTooLarge}`)
  if (problem !== undefined) throw notYaml(specFile, problem)
  const bytes = await readFile(path)
  const parsed = await parseSpec(decodeSource(bytes), specFile)
  const { modelNames, ...spec } = parsed
  const hash = createHash('sha256').update(`${bytes.length}:`).update(bytes)
  const hasFunctions = spec.nodes.some(isFunction)
  const handlerFile = hasFunctions ? await findHandler(folder, handler) : undefined
  if (hasFunctions) await requireFunctions(parsed, handlerFile)
  if (handlerFile !== undefined) hash.update(await readFile(handlerFile))
  return { spec, handlerFile, digest: hash.digest('hex') }
}

const isFunction = ({ source }: NodeSpec): boolean => source.kind === 'function'

/** Where no manifest names the handler, it is `handler` with a script's or Python's extension. */
async function findHandler(folder: string, named: string | undefined): Promise<string | undefined> {
  const stem = named?.replace(/:\w+$/, '') ?? 'handler'
  const hasExtension = isHandlerFile(stem)
  const scripts = []
  for (const name of hasExtension ? [stem] : scriptExtensions.map((ending) => stem + ending)) {
    if (await findNamed(folder, name)) scripts.push(name)
  }
  if (scripts.length > 1) {
    const message = `${scripts.join(' and ')} could each be the workflow's handler`
    throw new ServeError('INVALID_WORKFLOW', message, 'Keep one of them.')
  }
  const path = await findNamed(folder, scripts[0] ?? `${stem}.py`)
  if (path !== undefined || named === undefined) return path
  return requireNamedFile('workflow', folder, 'handler', hasExtension ? stem : `${stem}.py`)
}

/** Any name in `dag` that is not a model is taken for a function, so a misspelling shows up here. */
async function requireFunctions(spec: ParsedSpec, handlerFile: string | undefined): Promise<void> {
  // The names are found without running the file. Undefined means that only a run can tell.
  const listExports = handlerFile?.endsWith('.py') ? listPythonNames : listModuleExports
  const exported = handlerFile === undefined ? [] : await listExports(handlerFile)
  if (exported === undefined) return
  const offered = new Set(exported)
  const unknown = spec.nodes.find((it) => isFunction(it) && !offered.has(it.name))
  if (unknown === undefined) return

  const { name, origin } = unknown
  const [absence, remedy] =
    handlerFile === undefined
      ? ['and the workflow has no handler file', 'add a handler file that exports it']
      : [`nor a function in ${basename(handlerFile)}`, 'export a function of that name']
  const used = new Set(spec.nodes.map((node) => node.name))
  const candidates = [...spec.modelNames, ...exported]
  const unused = candidates.filter((candidate) => !used.has(candidate))
  const hint = didYouMean(name, unused) || didYouMean(name, candidates)
  throw problemAt(
    origin,
    `dag names ${name}, which is not under models, ${absence}`,
    `Add it to models with a url, or ${remedy}.${hint}`,
  )
}

/** What a Python file may bind a name with, at any depth: a name too many only fails later, at load. */
const pythonBindings = [
  /\bdef[ \t]+(\p{IDC}+)[ \t]*\(/gu,
  /^[ \t]*(\p{IDC}[\p{IDC}, \t]*)(?::[^=\n]*)?=/gmu,
  /^[ \t]*from .* import (\([^)]*|.*)/gm,
]

async function listPythonNames(file: string): Promise<string[] | undefined> {
  const text = decodeText(await readFile(file)).replace(/\\\r?\n/g, ' ')
  if (/^[ \t]*from .* import \*/m.test(text)) return undefined
  return pythonBindings
    .flatMap((pattern) => [...text.matchAll(pattern)])
    .flatMap(([, names]) => names?.match(/\p{IDC}+/gu) ?? [])
}

async function listModuleExports(file: string): Promise<string[] | undefined> {
  const entry = await entryOptions(file)
  const { metafile, outputFiles } = await withEsbuild(({ build }) =>
    build({
      ...entry,
      bundle: true,
      packages: 'external',
      platform: 'node',
      format: 'esm',
      metafile: true,
      write: false,
      logLevel: 'silent',
      tsconfigRaw: {},
      plugins: [readAnyEncoding],
    }),
  ).catch((error: unknown) => {
    const message = `${basename(file)} does not compile`
    throw new ServeError('INVALID_WORKFLOW', message, describeBuildFailure(error))
  })
  const names = Object.values(metafile.outputs).flatMap(({ exports }) => exports)
  // CommonJS shows as a default export, and `export *` from it or from a package is left for run time.
  const hasHiddenNames = outputFiles.some(({ text }) =>
    /^(export \* from|__reExport\()/m.test(text),
  )
  return hasHiddenNames || names.includes('default') ? undefined : names
}

const readAnyEncoding: Plugin = {
  name: 'read-any-encoding',
  setup(build) {
    build.onLoad({ filter: /\.[cm]?[jt]s$/ }, async ({ path }) => ({
      contents: decodeText(await readFile(path)),
      loader: path.endsWith('ts') ? 'ts' : 'js',
    }))
  },
}
