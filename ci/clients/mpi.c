/* Sums a buffer over all ranks, and checks the sum. Usage: mpi MESSAGES */
#include <mpi.h>
#include <stdlib.h>

enum { NUMBERS = 1024 };

int main(int argc, char **argv)
{
	static int own[NUMBERS], sum[NUMBERS];
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int turn = 0; turn < atoi(argv[1]); turn++) {
		own[NUMBERS - 1] = turn;
		MPI_Allreduce(own, sum, NUMBERS, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		if (sum[NUMBERS - 1] != turn * ranks)
			MPI_Abort(MPI_COMM_WORLD, 1);
	}
	return MPI_Finalize();
}
