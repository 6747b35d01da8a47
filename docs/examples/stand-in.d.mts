/** Answers a request as the made-up upstream would. */
export function standIn(request: Request): Promise<Response>;
