import { readFile } from 'node:fs/promises'
import { isBuiltin } from 'node:module'
import { basename, dirname, join, relative, resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import type { BuildFailure, BuildOptions, Plugin } from 'esbuild'
import { ServeError } from '../../base/core/errors.js'
import { type ModelPackage, scriptExtensions } from '../../base/core/model-package.js'
import { decodeSource, hasUnknownBytes, notUtf8Problem } from '../../base/formats/text-file.js'
import { describeBuildFailure, entryOptions, withEsbuild } from '../../base/system/esbuild.js'
import { resolveLinks } from '../../base/system/files.js'
import { bundlePath, packageRoot } from '../../base/system/package.js'
import { originOf } from './source-files.js'

/** From a path that esbuild has to that of the file which the user edits. */
type OwnPath = (path: string) => string

const commonOptions: BuildOptions = {
  bundle: true,
  platform: 'node',
  format: 'esm',
  target: `node${process.versions.node}`,
  logLevel: 'silent',
  tsconfigRaw: {},
}

/**
 * Compiles a user's handler and its own modules into one ES module. JavaScript goes this way too,
 * so that it means the same whatever `package.json` happens to lie above the unpacked archive.
 */
export async function bundleHandler(
  source: string,
  outfile: string,
  files: Pick<ModelPackage, 'directory' | 'origin'>,
): Promise<void> {
  const sourceUrl = JSON.stringify(pathToFileURL(source).href)
  const options = { ...commonOptions, ...(await entryOptions(source)), outfile }
  const real = { ...files, directory: await resolveLinks(files.directory) }
  const ownPath: OwnPath = (path) => originOf(real, path)
  const finders = [provideKit, lookBesideOrigin(ownPath), leavePackagesOut(ownPath, outfile)]
  await withEsbuild(async ({ build }) => {
    try {
      await build({
        ...options,
        sourcemap: 'inline',
        banner: {
          js: `const require = process.getBuiltinModule('module').createRequire(${sourceUrl});`,
        },
        plugins: [...finders, keepFileLocations(ownPath)],
      })
    } catch (failure) {
      // Its lines are those of the rewritten files.
      const error = await build({ ...options, write: false, plugins: [...finders, readAsIs] }).then(
        () => failure,
        (exact: unknown) => exact,
      )
      const folder = await resolveLinks(dirname(source))
      const ownFolder = await resolveLinks(dirname(originOf(files, source))).catch(() => folder)
      for (const { location } of (error as Partial<BuildFailure>).errors ?? [])
        if (location) location.file = relative(ownFolder, ownPath(resolve(folder, location.file)))
      const detail = describeBuildFailure(error)
      throw new ServeError('INVALID_MODEL', 'The handler does not compile', detail)
    }
  })
}

/** A file and the user's own that it imports, as far as they compile. A missing import gives each path that it could have. */
export async function listImports(file: string): Promise<string[]> {
  const paths = [file]
  if (!scriptExtensions.some((ending) => file.endsWith(ending))) return paths
  const collect: Plugin = {
    name: 'collect',
    setup(build) {
      build.onResolve({ filter: /^[./]/ }, async ({ path, kind, resolveDir, pluginData }) => {
        if (kind === 'entry-point' || pluginData === nested) return undefined
        const found = await build.resolve(path, { kind, resolveDir, pluginData: nested })
        paths.push(
          ...(found.errors.length > 0 ? spellings(resolve(resolveDir, path)) : [found.path]),
        )
        return undefined
      })
    },
  }
  const options = { ...commonOptions, ...(await entryOptions(file)), write: false }
  await withEsbuild(({ build }) =>
    build({ ...options, packages: 'external', plugins: [collect, readAsIs] }),
  ).catch(() => {})
  return paths
}

function spellings(path: string): string[] {
  const stems = [path.replace(/\.[cm]?js$/, ''), join(path, 'index')]
  return [path, ...stems.flatMap((stem) => [...scriptExtensions, '.json'].map((it) => stem + it))]
}

/** Marks a plugin's own look-up, which the plugins must leave to esbuild. */
const nested = 'nested'

/** Both names give this server's kit, whatever is installed near the handler, and never a second server. */
const provideKit: Plugin = {
  name: 'provide-kit',
  setup(build) {
    const url = pathToFileURL(bundlePath('kit/index.js')).href
    build.onResolve({ filter: /^ortserve(\/kit)?$/ }, () => ({
      path: 'kit',
      namespace: 'ortserve',
    }))
    build.onResolve({ filter: /^file:/, namespace: 'ortserve' }, () => ({ external: true }))
    // With the names spelt out, a wrong one is an error with a line, and `require` works too.
    build.onLoad({ filter: /^kit$/, namespace: 'ortserve' }, async () => ({
      contents: `export { ${Object.keys(await import(url)).join(', ')} } from ${JSON.stringify(url)}`,
    }))
    build.onEnd(({ errors }) => {
      for (const error of errors)
        error.text = error.text.replace('"ortserve:kit"', '"ortserve/kit"')
    })
  },
}

/** A handler that was laid among a model's files still finds the modules that it has left behind. */
function lookBesideOrigin(ownPath: OwnPath): Plugin {
  return {
    name: 'look-beside-origin',
    setup(build) {
      build.onResolve({ filter: /^\./ }, async ({ path, kind, importer, pluginData }) => {
        if (pluginData === nested || ownPath(importer) === importer) return undefined
        for (const resolveDir of [importer, ownPath(importer)].map((it) => dirname(it))) {
          const found = await build.resolve(path, { kind, resolveDir, pluginData: nested })
          if (found.errors.length === 0) return { path: found.path }
        }
        return undefined
      })
    },
  }
}

/** Packages may hold native code, so they load from where they are: the archive's, the handler's, then ours. */
function leavePackagesOut(ownPath: OwnPath, outfile: string): Plugin {
  return {
    name: 'leave-packages-out',
    setup(build) {
      build.onResolve({ filter: /^[^./]/ }, async (request) => {
        const { path, kind, resolveDir, importer, pluginData } = request
        if (kind === 'entry-point' || pluginData === nested || isBuiltin(path)) return undefined
        const folders = [resolveDir, dirname(ownPath(importer)), packageRoot, dirname(outfile)]
        for (const folder of folders) {
          const found = await build.resolve(path, { kind, resolveDir: folder, pluginData: nested })
          if (found.errors.length > 0) continue
          if (found.external || found.namespace !== 'file') break
          const isRequired = kind === 'require-call' || kind === 'require-resolve'
          return { path: isRequired ? found.path : pathToFileURL(found.path).href, external: true }
        }
        // Any other import may be optional. This one would fail the load, with no line to show.
        if (kind !== 'import-statement' || URL.canParse(path)) return { path, external: true }
        const text = `Cannot find package '${path}'. Install it in a node_modules beside the handler`
        return { errors: [{ text }] }
      })
    },
  }
}

const scriptPattern = /\.[cm]?[jt]s$/
const loaderOf = (path: string) => (path.endsWith('ts') ? 'ts' : 'js')

const readAsIs: Plugin = {
  name: 'read-as-is',
  setup(build) {
    build.onLoad({ filter: scriptPattern }, async ({ path }) => ({
      contents: decodeSource(await readFile(path)),
      loader: loaderOf(path),
    }))
  },
}

/** Lets each file find its neighbours as if it had not been moved into the bundle. */
function keepFileLocations(ownPath: OwnPath): Plugin {
  return {
    name: 'keep-file-locations',
    setup(build) {
      build.onLoad({ filter: scriptPattern }, async ({ path }) => {
        const text = decodeSource(await readFile(path))
        const loader = loaderOf(path)
        if (hasUnknownBytes(text)) {
          // In esbuild each becomes U+FFFD, and only those in comments are dropped.
          const bare = { loader, minifyWhitespace: true, legalComments: 'none' } as const
          const { code } = await build.esbuild.transform(text, bare).catch(() => ({ code: text }))
          if (hasUnknownBytes(code) || /\\uFFFD|\ufffd/.test(code))
            return { errors: [{ text: `${basename(path)}: ${notUtf8Problem}` }] }
        }
        const [file, folder] = [JSON.stringify(path), JSON.stringify(dirname(path))]
        const define = {
          __dirname: folder,
          __filename: file,
          'import.meta.dirname': folder,
          'import.meta.filename': file,
          'import.meta.url': JSON.stringify(pathToFileURL(path).href),
        }
        // A syntax error is left for the bundler, which reports it with its line.
        const contents = await build.esbuild
          .transform(text, { loader, define, sourcefile: ownPath(path), sourcemap: 'inline' })
          .then(
            ({ code }) => code,
            () => text,
          )
        return { contents, loader }
      })
    },
  }
}
