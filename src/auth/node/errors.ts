/** Whether a system error has one of the given codes. */
export const hasCode = (error: unknown, ...codes: string[]): boolean => codes.includes(Object(error).code);

/** A rejection handler that gives `undefined` for the given codes, and throws every other error again. */
export const ignoring =
  (...codes: string[]) =>
  (error: unknown): undefined => {
    if (!hasCode(error, ...codes)) throw error;
  };

/** Whether an operation succeeds, for callers that can do without it. */
export const succeeds = (operation: Promise<unknown>): Promise<boolean> =>
  operation.then(
    () => true,
    () => false,
  );
