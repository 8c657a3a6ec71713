import type { Route } from '../http/route.js'

const offered = ['/predictions/:model', '/predictions/:model/:version', '/wfpredict/:name']

/**
 * The inference API's predictions for the management port, which may be the only one that a browser
 * reaches. They have a prefix because TorchServe answers 404 there, and take only POST so that no
 * link can open a model's answer as a page of the console's origin.
 */
export function predictionRoutes(inferenceRoutes: readonly Route[]): Route[] {
  return inferenceRoutes.flatMap((route): Route[] => {
    const paths = route.paths.filter((it) => offered.includes(it)).map((it) => `/inference${it}`)
    return paths.length === 0 ? [] : [{ ...route, methods: ['POST'], paths, key: 'inference' }]
  })
}
