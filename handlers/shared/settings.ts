import type { Declaration, Handler, HandlerContext } from '../../src/base/core/handler.js'
import { type Fields, readFields, type Schema } from '../../src/base/formats/fields.js'

/** Checks the `handler:` map. A wrong value or an unknown key fails the load. */
export function readSettings<Kinds extends Schema>(
  { config }: HandlerContext,
  schema: Kinds,
): Fields<Kinds> {
  return readFields('The handler section of model-config.yaml', config.handler, schema)
}

interface Loaded extends Required<Pick<Handler, 'preprocess' | 'postprocess'>> {
  readonly declaration: Declaration
}

/** A handler whose stages depend on the model, and so are made when it loads. */
export function handlerFrom(load: (context: HandlerContext) => Promise<Loaded>) {
  let loaded: Loaded
  return {
    async initialize(context) {
      loaded = await load(context)
    },
    declare: () => loaded.declaration,
    preprocess: (request, context) => loaded.preprocess(request, context),
    postprocess: (outputs, request, context) => loaded.postprocess(outputs, request, context),
  } satisfies Handler
}
