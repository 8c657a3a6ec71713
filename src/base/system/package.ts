// Paths in ortserve's own package. The build moves modules into bundles, so none finds a file from its own place.
import { createRequire } from 'node:module'
import { dirname, join } from 'node:path'

const require = createRequire(import.meta.url)
const manifestPath = require.resolve('ortserve/package.json')

export const packageRoot = dirname(manifestPath)

export const ownPackage: {
  readonly version: string
  readonly description: string
  readonly engines: { readonly node: string }
} = require(manifestPath)

/** A file of the build that is started or imported by its path, such as a worker's entry point. */
export function bundlePath(path: string): string {
  return join(packageRoot, 'dist/server', path)
}

/** A file that the build makes but does not bundle, by the path of its source. */
export function assetPath(path: string): string {
  return join(packageRoot, 'dist', path)
}

/** Python is not compiled, so it ships as source. */
export function pythonPath(name: string): string {
  return join(packageRoot, 'src/runtime/python', name)
}
