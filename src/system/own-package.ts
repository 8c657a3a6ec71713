import { createRequire } from 'node:module'

/** ortserve's `package.json`. */
export const ownPackage: {
  readonly version: string
  readonly description: string
  readonly engines: { readonly node: string }
} = createRequire(import.meta.url)('../../../package.json')
